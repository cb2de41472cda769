{# For `matrix_units.wgsl`: f32 operands, each as two f16, after Ootomo and Yokota (2022).

     x * scale = high + low / 2048          a * b = high * high + (high * low + low * high) / 2048

   That keeps 22 bits. The two terms have sums of their own, since the units truncate as they add. The lows lie in
   the second page of the panels.

   Each row of A and each column of B has a scale, a power of two that brings a sample of it near 1. An element
   may be 2^15 times the sample. Beyond that it overflows, and its results are not finite. Whatever is below 2^-36
   is lost, which is harmless unless the results are small too. Both cases show at the end, and those results are
   summed again in f32. So a bad sample costs time, never digits. #}

{% macro define() %}
var<workgroup> row_facts: array<vec2<u32>, {{ ROWS }}>;  // the sample's exponent, and the greatest scaled element
var<workgroup> column_exponents: array<vec4<u32>, {{ COLUMNS // 4 }}>;
var<workgroup> column_peaks: array<atomic<u32>, {{ COLUMNS }}>;

// Biased, and such that the scale is a normal float. For a sample of zeros, an eighth is the guess.
fn exponent_of(peak: f32) -> u32 {
  let exponent = bitcast<u32>(peak) >> 23u;
  return select(min(exponent, 253u), 124u, exponent == 0u);
}
fn scale_of(exponent: u32) -> f32 { return bitcast<f32>((254u - exponent) << 23u); }
fn greatest(x: vec4<f32>) -> f32 { return max(max(abs(x.x), abs(x.y)), max(abs(x.z), abs(x.w))); }

fn highs(x: vec4<f32>) -> vec2<u32> { return bitcast<vec2<u32>>(vec4<f16>(x)); }
fn lows(x: vec4<f32>) -> vec2<u32> {
  let high = highs(x) ^ vec2({{ opaque_zero }});  // or a compiler takes the way there and back for no change
  return highs((x - vec4(unpack2x16float(high.x), unpack2x16float(high.y))) * 2048.0);
}

// In two factors, since both scales together may be beyond a float.
fn unscaled(x: vec4<f32>, exponents: vec4<u32>) -> vec4<f32> {
  let half = exponents / vec4(2u);
  return x * bitcast<vec4<f32>>(half << vec4(23u)) * bitcast<vec4<f32>>((exponents - half) << vec4(23u));
}

// The most that four sums may have lost, were all of a row's and a column's elements as great as their peaks.
fn greatest_loss(row_peak: f32, peaks: vec4<f32>) -> vec4<f32> {
  let loss = (peaks + row_peak) * sqrt(f32({{ steps }} * {{ DEPTH }}u)) * 0x1p-36f;
  return select(vec4(0.0), loss, (peaks > vec4(0.0)) & vec4(row_peak > 0.0));
}
{% endmacro %}

{# The steps begin in the middle, which a convolution's padding does not reach, since the first is A's sample. #}
{% macro fetch(step, declare="") %}
  {% if declare %}
  let member = block * {{ SUBGROUP }}u + lane;
  let own_quad = thread % {{ COLUMN_PACKS }}u * 2u;
  {% endif %}
    let turned = {{ step }} + {{ steps }} / 2u;
    let first_depth = select(turned, turned - {{ steps }}, turned >= {{ steps }}) * {{ DEPTH }}u;
  {% for side in (0, 1) %}
    {% for n in range(A_LOADS) %}
    {{ declare }} next_a{{ n }}_{{ side }} = load_a(
      batch, first_row + (member + {{ n * THREADS }}u) / {{ DEPTH_PACKS }}u,
      first_depth / 4u + member % {{ DEPTH_PACKS }}u * 2u + {{ side }}u);
    {% endfor %}
    {% for n in range(B_LOADS) %}
    {{ declare }} next_b{{ n }}_{{ side }} = load_b(
      batch, first_depth + (thread + {{ n * THREADS }}u) / {{ COLUMN_PACKS }}u, first_quad + own_quad + {{ side }}u);
    {% endfor %}
  {% endfor %}
  {{ choose_scales() if declare }}
{% endmacro %}

{% macro greatest_in_row(variable) %}
  {% for distance in (1, 2, 4) if distance < DEPTH_PACKS %}
  {{ variable }} = max({{ variable }}, subgroupShuffleXor({{ variable }}, {{ distance }}u));
  {% endfor %}
{% endmacro %}

{% macro choose_scales() %}
  {% for side in (0, 1) %}
  var column_scales{{ side }}: vec4<f32>;
  var peaks{{ side }} = vec4<f32>();
  {
    var sample = vec4<f32>();
    {% for depth in range(4) %}
    sample = max(sample, abs(load_b(batch, first_depth + {{ depth }}u, first_quad + own_quad + {{ side }}u)));
    {% endfor %}
    let exponents = vec4({% for lane in "xyzw" %}exponent_of(sample.{{ lane }}), {% endfor %});
    column_scales{{ side }} = vec4({% for lane in "xyzw" %}scale_of(exponents.{{ lane }}), {% endfor %});
    if thread < {{ COLUMN_PACKS }}u { column_exponents[own_quad + {{ side }}u] = exponents; }
  }
  {% endfor %}
  for (var column = thread; column < {{ COLUMNS }}u; column += {{ THREADS }}u) {
    atomicStore(&column_peaks[column], 0u);
  }
  {% for n in range(A_LOADS) %}
  var sample{{ n }} = max(greatest(next_a{{ n }}_0), greatest(next_a{{ n }}_1));
  {{ greatest_in_row("sample%d" % n) }}
  let row_scale{{ n }} = scale_of(exponent_of(sample{{ n }}));
  var row_peak{{ n }} = 0.0;
  {% endfor %}
{% endmacro %}

{% macro write_to_panels() %}
  {% for n in range(A_LOADS) %}
    {
      let left = next_a{{ n }}_0 * row_scale{{ n }};
      let right = next_a{{ n }}_1 * row_scale{{ n }};
      row_peak{{ n }} = max(row_peak{{ n }}, max(greatest(next_a{{ n }}_0), greatest(next_a{{ n }}_1)));
      {{ place_of_a("0u", "member", n) }} = vec4(highs(left), highs(right));
      {{ place_of_a("%du" % PAGE, "member", n) }} = vec4(lows(left), lows(right));
    }
  {% endfor %}
  {% for n in range(B_LOADS) %}
    {% set depth = "thread / %du + %du" % (COLUMN_PACKS, n * THREADS // COLUMN_PACKS) %}
    {
      let left = next_b{{ n }}_0 * column_scales0;
      let right = next_b{{ n }}_1 * column_scales1;
      peaks0 = max(peaks0, abs(next_b{{ n }}_0));
      peaks1 = max(peaks1, abs(next_b{{ n }}_1));
      {{ place_of_b("0u", depth) }} = vec4(highs(left), highs(right));
      {{ place_of_b("%du" % PAGE, depth) }} = vec4(lows(left), lows(right));
    }
  {% endfor %}
{% endmacro %}

{# A peak that is not zero stays so, however small its scale. #}
{% macro share_peaks() %}
  {% for n in range(A_LOADS) %}
  {{ greatest_in_row("row_peak%d" % n) }}
  if member % {{ DEPTH_PACKS }}u == 0u {
    let peak = select(0.0, max(row_peak{{ n }} * row_scale{{ n }}, 0x1p-20f), row_peak{{ n }} > 0.0);
    row_facts[(member + {{ n * THREADS }}u) / {{ DEPTH_PACKS }}u] =
      vec2(254u - (bitcast<u32>(row_scale{{ n }}) >> 23u), bitcast<u32>(peak));
  }
  {% endfor %}
  {% for side in (0, 1) %}
  peaks{{ side }} = select(
    vec4(0.0), max(peaks{{ side }} * column_scales{{ side }}, vec4(0x1p-20f)), peaks{{ side }} > vec4(0.0));
    {% for lane in range(4) %}
  atomicMax(&column_peaks[(own_quad + {{ side }}u) * 4u + {{ lane }}u], bitcast<u32>(peaks{{ side }}[{{ lane }}]));
    {% endfor %}
  {% endfor %}
{% endmacro %}

{# Turns `sums0`, `sums1`..., which are one quad of several rows, into the true ones. The loss must be
   far below each sum, and further below the greatest of a quad. Where a sum is small because its terms cancel, its
   `rest`, the part from the lows, tells that they were not. #}
{% macro unscale_or_sum_again(count) %}
      let tile_quad = block_quad - first_quad + quad0;
      let peaks = bitcast<vec4<f32>>(
        vec4({% for lane in range(4) %}atomicLoad(&column_peaks[tile_quad * 4u + {{ lane }}u]), {% endfor %}));
      var trusted = true;
  {% for n in range(count) %}
      let facts{{ n }} = row_facts[band_row - first_row + row{{ n }}];
      let exponents{{ n }} = column_exponents[tile_quad] + facts{{ n }}.x;
      let loss{{ n }} = greatest_loss(bitcast<f32>(facts{{ n }}.y), peaks);
      trusted &= all(max(abs(sums{{ n }}), abs(rest{{ n }})) >= loss{{ n }} * 0x1p12f);
      sums{{ n }} = unscaled(sums{{ n }}, exponents{{ n }});
      trusted &= greatest(sums{{ n }}) >= greatest(unscaled(loss{{ n }} * 0x1p18f, exponents{{ n }}));
      trusted &= f32_isfinite(dot(sums{{ n }}, vec4(1.0)));
  {% endfor %}
      if !trusted {
  {% for n in range(count) %}
        sums{{ n }} = vec4<f32>();
  {% endfor %}
        for (var depth = 0u; depth < {{ steps }} * {{ DEPTH // 4 }}u; depth++) {
          let b = mat4x4({% for k in range(4) %}load_b(batch, 4u * depth + {{ k }}u, block_quad + quad0), {% endfor %});
  {% for n in range(count) %}
          sums{{ n }} += b * load_a(batch, band_row + row{{ n }}, depth);
  {% endfor %}
        }
      }
{% endmacro %}
