{# A vector times packed weights, in packed integer dot products: a third of the instructions of `packed_matvec.wgsl`,
   which draws the weights' layout. A workgroup computes one panel for one vector. Each of its SLICES takes one run,
   which is four words of codes that lie in one block, with a thread for each cell of four columns.

   First those four threads turn the run's elements into integers, a word's worth each: whole multiples of one `unit`,
   a power of two, to 23 bits of the greatest. Each integer becomes three signed bytes:

        element = (digit 0 + 256 * digit 1 + 65536 * digit 2) * unit

   A word has PLANES codes in each byte. A plane is one code of each byte, and `digits` holds their four elements:

        a word, with PLANES = 2      | 7 6 | 5 4 | 3 2 | 1 0 |
        plane 0                      | 6   | 4   | 2   | 0   |  .  digit d of the elements | 6 | 4 | 2 | 0 |
        plane 1                      | 7   | 5   | 3   | 1   |  .  digit d of the elements | 7 | 5 | 3 | 1 |
#}
{% from "common.wgsl" import entry with context %}
{% from "packed.wgsl" import define_gate, scales_of, store_sum, sum_again_plainly, sum_of, zeros_of with context %}
{% set CODES, PLANES, RUNS, SUBGROUPS = 32 // BITS, 8 // BITS, WORDS // 4, 4 * SLICES // SUBGROUP %}
{% set WORD_QUADS = CODES // 4 %}
var<workgroup> digits: array<array<array<u32, 4>, {{ SLICES }}>, {{ 3 * PLANES }}>;
var<workgroup> sums: array<vec4<f32>, {{ 4 * SUBGROUPS }}>;
{% if epsilon %}
var<workgroup> squares: array<f32, {{ SUBGROUPS }}>;
{% endif %}
{{ define_gate() if gate }}

// Adding 1.5 * 2^23 leaves the nearest integer in a float's low bits. The rest makes its two low bytes signed.
fn as_digits(x: vec4<f32>, factor: f32) -> vec4<u32> {
  return (bitcast<vec4<u32>>(fma(x, vec4(factor), vec4(12582912.0))) - vec4(0x4b400000u - 0x8080u)) ^ vec4(0x8080u);
}

{% macro load_everything() %}
  {% for quad in range(WORD_QUADS) %}
  var x{{ quad }} = load_x(row, (first_word + cell) * {{ WORD_QUADS }}u + {{ quad }}u);
    {% if epsilon %}
  let gain{{ quad }} = load_gain((first_word + cell) * {{ WORD_QUADS }}u + {{ quad }}u);
    {% endif %}
  {% endfor %}
  {% for word in range(4) %}
  let codes{{ word }} = load_words(panel, first_word + {{ word }}u, cell);
  {% endfor %}
  let scale = {{ scales_of("first_word") }};
  let zero = {{ zeros_of("first_word") }};
{% endmacro %}

{% macro apply_gain_and_sum_squares() %}
  var square = 0.0;
  {% for quad in range(WORD_QUADS) %}
  square += dot(x{{ quad }}, x{{ quad }});
  x{{ quad }} *= gain{{ quad }};
  {% endfor %}
  square = subgroupAdd(select(0.0, square, has_run));
  if lane == 0u { squares[subgroup] = square; }
{% endmacro %}

{# A run with NaN or an infinity gets a `unit` of NaN, so that its results are summed again. #}
{% macro write_digits() %}
  var peaks = vec4(28u << 23u);  // so that the unit is a normal float
  {% for quad in range(WORD_QUADS) %}
  peaks = max(peaks, bitcast<vec4<u32>>(x{{ quad }}) & vec4(0x7fffffffu));
  {% endfor %}
  var exponent = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)) >> 23u;
  var total = dot(vec4(1.0), {{ sum_of("x%d", range(WORD_QUADS)) }});
  {% for distance in (1, 2) %}
  exponent = max(exponent, subgroupShuffleXor(exponent, {{ distance }}u));
    {% if not centred %}
  total += subgroupShuffleXor(total, {{ distance }}u);
    {% endif %}
  {% endfor %}
  let unit = bitcast<f32>(select((exponent - {{ 29 - BITS }}u) << 23u, 0x7fc00000u, exponent == 255u));
  {% for plane in range(PLANES) %}
  let whole{{ plane }} = as_digits(
    vec4({% for code in range(plane, CODES, PLANES) %}x{{ code // 4 }}[{{ code % 4 }}], {% endfor %}),
    bitcast<f32>((275u - exponent) << 23u));
    {% for digit in range(3) %}
  digits[{{ 3 * plane + digit }}][slice][cell] = pack4xU8(whole{{ plane }} >> vec4({{ 8 * digit }}u));
    {% endfor %}
  {% endfor %}
{% endmacro %}

{# A plane's codes go to the tops of their bytes. With the top bit flipped, they count from the middle code. #}
{% macro multiply() %}
  {% for digit in range(3) %}
  var dots{{ digit }} = vec4<i32>();
  {% endfor %}
  {% for plane in range(PLANES) %}
    {% for digit in range(3) %}
  let held{{ plane }}_{{ digit }} = digits[{{ 3 * plane + digit }}][slice];
    {% endfor %}
    {% for word in range(4) %}
  {
    let bytes = ((codes{{ word }} << vec4({{ 8 - BITS - plane * BITS }}u)) ^ vec4(0x80808080u))
      & vec4({{ (256 - 2 ** (8 - BITS)) * 0x01010101 }}u);
      {% for digit in range(3) %}
    dots{{ digit }} += vec4(
        {% for column in "xyzw" %}
      dot4I8Packed(bytes.{{ column }}, held{{ plane }}_{{ digit }}[{{ word }}]),
        {% endfor %}
    );
      {% endfor %}
  }
    {% endfor %}
  {% endfor %}
  var products = fma(vec4<f32>(dots2), vec4(65536.0), vec4<f32>(dots1 * 256 + dots0)) * unit;
  {% if not centred %}
  products += ({{ 2 ** (BITS - 1) }}.0 - zero) * total;
  {% endif %}
{% endmacro %}

{{ entry(4 * SLICES, ["subgroup_id", "subgroup_invocation_id"]) }}
  let subgroup = subgroup_id % {{ SUBGROUPS }}u;
  let lane = subgroup_invocation_id % {{ SUBGROUP }}u;
  let row = group % {{ rows }};
  let panel = group / {{ rows }};
  let slice = subgroup * {{ SUBGROUP // 4 }}u + lane / 4u;
  let cell = lane % 4u;
  let has_run = slice < {{ RUNS }}u;  // the others repeat the last, since a subgroup's threads must stay together
  let first_word = min(slice, {{ RUNS - 1 }}u) * 4u;

  {{ load_everything() }}
  {{ apply_gain_and_sum_squares() if epsilon }}
  {{ write_digits() }}
  workgroupBarrier();
  {{ multiply() }}
  var sum = select(vec4(0.0), products * scale, has_run);
{% for distance in (4, 8, 16, 32) if distance < SUBGROUP %}
  sum += subgroupShuffleXor(sum, {{ distance }}u);
{% endfor %}
  if lane < 4u { sums[4u * subgroup + cell] = sum; }
  workgroupBarrier();
  if slice == 0u {
    sum = {{ sum_of("sums[cell + %du]", range(0, 4 * SUBGROUPS, 4)) }};
    if !f32_isfinite(sum.x + sum.y + sum.z + sum.w) {
      {{ sum_again_plainly() }}
    }
{% if epsilon %}
    sum *= inverseSqrt(({{ sum_of("squares[%d]", range(SUBGROUPS)) }}) / {{ DEPTH }}.0 + {{ epsilon }});
{% endif %}
  }
  {{ store_sum() }}
  {{ check_loops() }}
}
