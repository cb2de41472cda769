{# A thread has one row and one vector. It sums squared differences, which lose no digits far from the origin. #}
{% from "common.wgsl" import entry with context %}
{{ entry(THREADS) }}
  let row = group / {{ blocks }};
  let other = group % {{ blocks }} * {{ THREADS }}u + thread;
  if other >= {{ vectors }} { return; }
  var total = 0.0;
  for (var feature = 0u; feature < {{ features }}; feature++) {
    let difference = load_row(row, feature) - load_vector(feature, other);
    total += difference * difference;
  }
  store(row, other, total);
  {{ check_loops() }}
}
