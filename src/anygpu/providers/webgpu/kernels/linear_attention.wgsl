{# The columns of a head's state never meet, so each thread carries one through all the steps, with no barrier. #}
{% from "common.wgsl" import entry with context %}
{# Repeats its body for each `quad` of the column. #}
{% macro for_quads() %}
  for (var block = 0u; block < {{ QUADS }}u; block += {{ UNROLL }}u) {
{% for step in range(UNROLL) %}
    { let quad = {{ "" if QUADS == UNROLL else "block + " }}{{ step }}u; {{ caller() }} }
{% endfor %}
  }
{% endmacro %}
fn load_quad(quad: u32, head: u32, column: u32) -> vec4<f32> {
  return vec4({% for lane in range(4) %}load_state(4u * quad + {{ lane }}u, head, column), {% endfor %});
}
fn store_quad(first: u32, quad: u32, head: u32, column: u32, value: vec4<f32>) {
{% for lane in range(4) %}
  if 4u * quad + {{ lane }}u < {{ DEPTH }}u { store(first + 4u * quad + {{ lane }}u, head, column, value[{{ lane }}]); }
{% endfor %}
}

{{ entry(THREADS) }}
  let task = group * {{ THREADS }}u + thread;
  if task >= {{ count }} { return; }
  let head = task / {{ width }};
  let column = task % {{ width }};
  var state: array<vec4<f32>, {{ QUADS }}>;
{% call for_quads() %}state[quad] = load_quad(quad, head, column);{% endcall %}

  var row = 0u;
  for (var time = 0u; time < {{ steps }}; time++) {
    var known = vec4(0.0);
{% call for_quads() %}state[quad] *= load_decay(time, head, quad); known += state[quad] * load_key(time, head, quad);{% endcall %}
    var update = load_value(time, head, column);
{% if delta %}
    update = load_rate(time, head) * (update - dot(known, vec4(1.0)));
{% endif %}
{% call for_quads() %}state[quad] += load_key(time, head, quad) * update;{% endcall %}
    for (var answer = 0u; answer < {{ ANSWERS }}u; answer++) {
      var sum = vec4(0.0);
{% call for_quads() %}sum += state[quad] * load_query(time, head, answer, quad);{% endcall %}
      store(row, head, column, dot(sum, vec4(1.0)));
      row++;
    }
{% if snapshots %}
{% call for_quads() %}store_quad(row, quad, head, column, state[quad]);{% endcall %}
    row += {{ DEPTH }}u;
{% endif %}
  }
{% call for_quads() %}store_quad(row, quad, head, column, state[quad]);{% endcall %}
}
