{# For `matrix_units.wgsl`: B is weights of BITS bits, in the layout of `packed_matvec.wgsl`. A thread fetches the
   codes of eight columns at B_LOADS neighbouring depths, and dequantises them two at a time as it writes them.

   In an f16 with the bits 0x6400, which is 1024, the lowest bits count ones. So a code that is put there, less
   1024 and its zero point, is exact, and only the product with its scale rounds. #}
{% import "units_plain.wgsl" as plain with context %}
{% set CODES = 32 // BITS %}
{% set THREAD_WORDS = (B_LOADS + CODES - 1) // CODES %}

{% macro define() %}
{{ plain.define() }}
fn dequantized(pair: u32, offsets: vec2<f16>, scales: u32) -> u32 {
  let levels = bitcast<vec2<f16>>((pair & {{ (2 ** BITS - 1) * 0x10001 }}u) | 0x64006400u) - offsets;
  return bitcast<u32>(levels * bitcast<vec2<f16>>(scales));
}
{% endmacro %}

{% macro fetch(step, declare="") %}
  {{ plain.fetch_a(step, declare) }}
  {% if declare %}
  let own_depth = thread / {{ COLUMN_PACKS }}u * {{ B_LOADS }}u;
  let own_quad = first_quad + thread % {{ COLUMN_PACKS }}u * 2u;
  let own_panel = min(own_quad / 4u, {{ last_panel }});
  {% endif %}
    let word = (batch * {{ span }} + ({{ step }}) * {{ DEPTH }}u + own_depth) / {{ CODES }}u;
  {% for side in (0, 1) %}
    {% set cell = "own_quad %% 4u + %du" % side %}
    {% for n in range(THREAD_WORDS) %}
    {{ declare }} words{{ n }}_{{ side }} = load_words(own_panel, word + {{ n }}u, {{ cell }});
    {% endfor %}
    {{ declare }} scales{{ side }} = load_scales(own_panel, word / {{ WORDS_IN_BLOCK }}u, {{ cell }});
    {% if not zero %}
    {{ declare }} zeros{{ side }} = load_zeros(own_panel, word / {{ WORDS_IN_BLOCK }}u, {{ cell }});
    {% endif %}
  {% endfor %}
{% endmacro %}

{# `pairs` has 16 bits of codes of each even column, beside those of the next column. #}
{% macro write_to_panels() %}
  {{ plain.write_a() }}
  {% for side in (0, 1) %}
    let offsets{{ side }} = vec4<f16>(vec4<f32>({{ zero or "zeros%d" % side }}) + 1024.0);
  {% endfor %}
  {% for first in range(0, B_LOADS, CODES // 2) %}
    {
      let shift = vec4((own_depth + {{ first }}u) % {{ CODES }}u * {{ BITS }}u);
      let even = vec4(words{{ first // CODES }}_0.xz, words{{ first // CODES }}_1.xz) >> shift;
      let odd = vec4(words{{ first // CODES }}_0.yw, words{{ first // CODES }}_1.yw) >> shift;
      let pairs = (even & vec4(0xffffu)) | (odd << vec4(16u));
    {% for n in range(first, [first + CODES // 2, B_LOADS] | min) %}
      {{ place_of_b("page", "own_depth + %du" % n) }} = vec4(
      {% for pair in range(4) %}
        dequantized(pairs[{{ pair }}] >> {{ (n - first) * BITS }}u,
          offsets{{ pair // 2 }}.{{ "zw" if pair % 2 else "xy" }}, scales{{ pair // 2 }}[{{ pair % 2 }}]),
      {% endfor %}
      );
    {% endfor %}
    }
  {% endfor %}
{% endmacro %}
