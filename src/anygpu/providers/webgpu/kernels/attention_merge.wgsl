{# Joins the parts that an attention kernel left. A thread takes one quad of the result, and goes through the
   parts with the running softmax of `attention.wgsl`. #}
{% from "common.wgsl" import entry with context %}
{% from "attention.wgsl" import for_values, normalized, partial_start with context %}
{{ entry(THREADS) }}
  let place = group * {{ THREADS }}u + thread;
  if place >= {{ count }} { return; }
  let quad = place % {{ VALUE_QUADS }}u;
  let head = place / {{ VALUE_QUADS }}u % {{ HEADS }}u;
  let query = place / {{ VALUE_QUADS * HEADS }}u % {{ queries }};
  let batch = place / {{ VALUE_QUADS * HEADS }}u / {{ queries }};
  var peak = -3.4028234e38;
  var total = 0.0;
  var sum = vec4<f32>();
  for (var first = 0u; first < {{ parts }}; first += 4u) {
  {# Four parts' loads wait together. #}
{% for n in range(4) %}
    let start{{ n }} = {{ partial_start("min(first + %du, %s - 1u)" % (n, parts)) }};
    let state{{ n }} = {{ partial["start%d + %du" % (n, VALUE_QUADS)] }};
    let sum{{ n }} = {{ partial["start%d + quad" % n] }};
{% endfor %}
{% for n in range(4) %}
    if first + {{ n }}u < {{ parts }} {
      let new_peak = max(peak, state{{ n }}.x);
      let weights = exp(vec2(peak, state{{ n }}.x) - new_peak);
      peak = new_peak;
      total = total * weights.x + state{{ n }}.y * weights.y;
      let shares = {{ for_values("weights", 2) }};
      sum = sum * shares.x + sum{{ n }} * shares.y;
    }
{% endfor %}
  }
  store(batch, query, head, quad, {{ normalized("sum", "total") }});
  {{ check_loops() }}
}
