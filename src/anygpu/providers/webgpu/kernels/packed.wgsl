{# What the two matrix-vector kernels for packed weights share. #}

{% macro scales_of(word) -%}
load_scales(panel, {{ word }} / {{ WORDS_IN_BLOCK }}u, cell)
{%- endmacro %}

{% macro zeros_of(word) -%}
vec4<f32>({% if zero %}{{ zero }}{% else %}load_zeros(panel, {{ word }} / {{ WORDS_IN_BLOCK }}u, cell){% endif %})
{%- endmacro %}

{# The sum of `term`, with each of the `numbers` in the place of its %d. #}
{% macro sum_of(term, numbers) -%}
{% for number in numbers %}{{ " + " if not loop.first }}{{ term % number }}{% endfor %}
{%- endmacro %}

{# Zero points and scales that are applied apart change where an infinity meets zero or its opposite. So a result
   that is not finite is summed again, with each weight dequantised first. #}
{% macro sum_again_plainly() %}
  {% set CODES, MASK = 32 // BITS, 2 ** BITS - 1 %}
      sum = vec4<f32>();
      for (var place = 0u; place < {{ DEPTH }}u; place++) {
        let word = place / {{ CODES }}u;
        let codes = load_words(panel, word, cell) >> vec4(place % {{ CODES }}u * {{ BITS }}u);
        let chosen = {{ "levels(codes)" if listed else "vec4<f32>(codes & vec4(%du))" % MASK }};
        let x = load_x(row, place / 4u){{ " * load_gain(place / 4u)" if epsilon }};
        sum += (chosen - {{ zeros_of("word") }}) * {{ scales_of("word") }} * x[place % 4u];
      }
{% endmacro %}

{% macro define_gate() %}
var<workgroup> partners: array<vec4<f32>, 2>;
fn gate(v0: f32, v1: f32) -> f32 { {{ gate }} }
{% endmacro %}

{# Slice 0 has each cell's `sum`. With a `gate`, cells 0 and 1 combine theirs with those of cells 2 and 3. #}
{% macro store_sum() %}
  {% if gate %}
  if slice == 0u && cell >= 2u { partners[cell % 2u] = sum; }
  workgroupBarrier();
  if slice == 0u && cell < 2u {
    let other = partners[cell % 2u];
    store(row, 2u * panel + cell, vec4({% for n in range(4) %}gate(sum[{{ n }}], other[{{ n }}]), {% endfor %}));
  }
  {% else %}
  if slice == 0u { store(row, 4u * panel + cell, sum); }
  {% endif %}
{% endmacro %}
