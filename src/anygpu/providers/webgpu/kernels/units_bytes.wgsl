{# For `matrix_units.wgsl`: an operand is a word of four int8, and sums are i32. B comes with its columns as rows, and
   so lies in its panels as A does. Where a fragment's depth is two words, a pack holds only those. #}

{% macro define() %}
  {% for name in "ab" %}
fn fetch_{{ name }}(batch: u32, first_row: u32, step: u32, place: u32) -> vec4<u32> {
  let word = step * {{ DEPTH }}u + place % {{ DEPTH_PACKS }}u * {{ PACK }}u;
  let words = bitcast<vec4<u32>>(load_{{ name }}(batch, first_row + place / {{ DEPTH_PACKS }}u, word / 4u));
  return {{ "words" if PACK == 4 else "select(words, words.zwxy, word % 4u != 0u)" }};
}
  {% endfor %}
{% endmacro %}

{% macro fetch(step, declare="") %}
  {% for n in range(A_LOADS) %}
    {{ declare }} next_a{{ n }} = fetch_a(batch, first_row, {{ step }}, thread + {{ n * THREADS }}u);
  {% endfor %}
  {% for n in range(B_LOADS) %}
    {{ declare }} next_b{{ n }} = fetch_b(batch, 4u * first_quad, {{ step }}, thread + {{ n * THREADS }}u);
  {% endfor %}
{% endmacro %}

{% macro write_to_panels() %}
  {% for n in range(A_LOADS) %}
    {{ place_of_a("page", "thread", n) }} = next_a{{ n }};
  {% endfor %}
  {% for n in range(B_LOADS) %}
    {{ place_of_a("page + %du" % BLOCKS_DOWN, "thread", n, BLOCK_COLUMNS) }} = next_b{{ n }};
  {% endfor %}
{% endmacro %}
