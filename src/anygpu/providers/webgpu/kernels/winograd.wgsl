{# MATRIX * tile * transpose(MATRIX) for one tile of one channel. Neighbouring threads take neighbouring channels. #}
{% from "common.wgsl" import entry with context %}
{% set SIZE = MATRIX[0] | length %}
{% macro combined(weights, prefix, suffix) -%}
  {% for weight in weights %}{% if weight %} + {{ weight }} * {{ prefix }}{{ loop.index0 }}{{ suffix }}{% endif %}{% endfor %}
{%- endmacro %}
{{ entry(THREADS) }}
  let place = group * {{ THREADS }}u + thread;
  if place >= {{ count }} { return; }
  let channel = place % {{ channels }};
  let column = place / {{ channels }} % {{ columns }};
  let row = place / {{ channels }} / {{ columns }} % {{ rows }};
  let image = place / {{ channels }} / {{ columns }} / {{ rows }};
{% for b in range(SIZE) %}
  {% for a in range(SIZE) %}
  let x{{ a }}_{{ b }} = load(image, row, column, {{ a }}u, {{ b }}u, channel);
  {% endfor %}
  {% for weights in MATRIX %}
  let half{{ loop.index0 }}_{{ b }} = {{ combined(weights, "x", "_" ~ b)[3:] }};
  {% endfor %}
{% endfor %}
{% for i in range(MATRIX | length) %}
  {% for weights in MATRIX %}
  store(image, row * {{ loop.length }}u + {{ i }}u, column * {{ loop.length }}u + {{ loop.index0 }}u, channel, {{ combined(weights, "half" ~ i ~ "_", "")[3:] }});
  {% endfor %}
{% endfor %}
}
