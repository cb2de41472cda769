{# A thread has one row. It moves one probability at a time to where pᵀQp is least, and keeps their sum at 1.
   `slopes` is Qp, and `level` is pᵀQp. At the minimum every slope equals the level. #}
{% from "common.wgsl" import entry with context %}
{{ entry(THREADS) }}
  let row = group * {{ THREADS }}u + thread;
  if row >= {{ rows }} { return; }
  var p: array<f32, {{ CLASSES }}>;
  var slopes: array<f32, {{ CLASSES }}>;
  for (var i = 0u; i < {{ CLASSES }}u; i++) { p[i] = 1.0 / {{ CLASSES }}.0; }

  for (var turn = 0u; turn < {{ ROUNDS }}u; turn++) {
    var level = 0.0;
    for (var i = 0u; i < {{ CLASSES }}u; i++) {
      var slope = 0.0;
      for (var j = 0u; j < {{ CLASSES }}u; j++) { slope += load(row, i, j) * p[j]; }
      slopes[i] = slope;
      level += p[i] * slope;
    }
    var error = 0.0;
    for (var i = 0u; i < {{ CLASSES }}u; i++) { error = max(error, abs(slopes[i] - level)); }
    if error < {{ TOLERANCE }} || f32_isnan(level) { break; }

    for (var i = 0u; i < {{ CLASSES }}u; i++) {
      let change = (level - slopes[i]) / load(row, i, i);
      p[i] += change;
      level = 0.0;
      for (var j = 0u; j < {{ CLASSES }}u; j++) {
        slopes[j] = (slopes[j] + change * load(row, i, j)) / (1.0 + change);
        p[j] /= 1.0 + change;
        level += p[j] * slopes[j];
      }
    }
  }
  for (var i = 0u; i < {{ CLASSES }}u; i++) { store(row, i, p[i]); }
  {{ check_loops() }}
}
