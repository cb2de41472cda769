{# For `matrix_units.wgsl`: operands that are fetched as the units take them. #}

{% macro define() %}
fn fetch_a(batch: u32, first_row: u32, step: u32, place: u32) -> vec4<u32> {
  let row = first_row + place / {{ DEPTH_PACKS }}u;
{% if PACK == 8 %}
  let quad = (step * {{ DEPTH_PACKS }}u + place % {{ DEPTH_PACKS }}u) * 2u;
  return vec4(load_a(batch, row, quad), load_a(batch, row, quad + 1u));
{% else %}
  return bitcast<vec4<u32>>(load_a(batch, row, step * {{ DEPTH_PACKS }}u + place % {{ DEPTH_PACKS }}u));
{% endif %}
}
{% if LOADER == "plain" %}
fn fetch_b(batch: u32, first_quad: u32, step: u32, place: u32) -> vec4<u32> {
  let depth = step * {{ DEPTH }}u + place / {{ COLUMN_PACKS }}u;
  {% if PACK == 8 %}
  let quad = first_quad + place % {{ COLUMN_PACKS }}u * 2u;
  return vec4(load_b(batch, depth, quad), load_b(batch, depth, quad + 1u));
  {% else %}
  return bitcast<vec4<u32>>(load_b(batch, depth, first_quad + place % {{ COLUMN_PACKS }}u));
  {% endif %}
}
{% endif %}
{% endmacro %}

{% macro fetch_a(step, declare) %}
  {% for n in range(A_LOADS) %}
    {{ declare }} next_a{{ n }} = fetch_a(batch, first_row, {{ step }}, thread + {{ n * THREADS }}u);
  {% endfor %}
{% endmacro %}

{% macro write_a() %}
  {% for n in range(A_LOADS) %}
    {{ place_of_a("page", "thread", n) }} = next_a{{ n }};
  {% endfor %}
{% endmacro %}

{% macro fetch(step, declare="") %}
  {{ fetch_a(step, declare) }}
  {% for n in range(B_LOADS) %}
    {{ declare }} next_b{{ n }} = fetch_b(batch, first_quad, {{ step }}, thread + {{ n * THREADS }}u);
  {% endfor %}
{% endmacro %}

{% macro write_to_panels() %}
  {{ write_a() }}
  {% for n in range(B_LOADS) %}
    {{ place_of_b("page", "thread / %du + %du" % (COLUMN_PACKS, n * THREADS // COLUMN_PACKS)) }} = next_b{{ n }};
  {% endfor %}
{% endmacro %}
