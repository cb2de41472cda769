{# Generated tensors, side by side: each of the `parts` has a run of workgroups, and a thread takes one element or quad.

      workgroups   0  1  2 | 3      | 4  5
      parts        first   | second | third
#}
{% from "common.wgsl" import entry with context %}

{# Writes a quad of the new rows into a cache that stays where it is. #}
{% macro append(name, cache) %}
    let matrix = place / {{ cache.quads }}u / {{ cache.rows }};
    let row = u32({{ name }}_start(matrix / {{ cache.groups }})) + place / {{ cache.quads }}u % {{ cache.rows }};
    if row < {{ cache.length }} {
      let quad = (matrix * {{ cache.length }} + row) * {{ cache.quads }}u + place % {{ cache.quads }}u;
      {{ name }}_set4(quad, {{ name }}_element(place));
    }
{% endmacro %}

{{ entry(THREADS) }}
{% for part in parts %}
  {{ "if group < " ~ loop.nextitem.first if not loop.last }} {
    let place = (group - {{ part.first }}) * {{ THREADS }}u + thread;
    if place >= {{ part.places }} { return; }
  {% if part.cache %}
    {{ append(part.name, part.cache) | trim }}
  {% else %}
    {{ part.name }}_set{{ 4 if part.quads }}(place, {{ part.name }}_element(place));
  {% endif %}
  }{{ " else" if not loop.last }}
{% endfor %}
}
