{# A vector times a panel of packed weights. A thread takes QUADS times four columns, and every SLICES-th word of them.
   It unpacks in registers: a code moved into the mantissa of the float BASE reads as BASE + code. BASE and the
   zero point are taken off once a word, times the sum of the vector's elements.

   With `epsilon` the vector is RMS-normalised on the way. That only scales the result, so its squares are summed
   beside the products. #}
{% from "common.wgsl" import entry with context %}
{% set CELLS, CODES, MASK = PANEL // 4, 32 // BITS, 2 ** BITS - 1 %}
{% set BASE = 0 if listed else 2 ** BITS %}
{% set LANES = CELLS // QUADS %}
{% set THREADS = LANES * SLICES %}
{% set RUNS = [THREADS // CELLS, 8] | min if SLICES > 16 else 0 %}
var<workgroup> sums: array<vec4<f32>, {{ SLICES * CELLS }}>;
{% if epsilon %}
var<workgroup> squares: array<f32, {{ SLICES }}>;
{% endif %}

fn levels(words: vec4<u32>, first_bit: u32) -> vec4<f32> {
{% if listed %}
  let codes = (words >> vec4(first_bit)) & vec4({{ MASK }}u);
  return vec4(level(codes.x), level(codes.y), level(codes.z), level(codes.w));
{% else %}
  const TOP = {{ 23 - BITS }}u;
  let moved = (words << vec4(TOP - min(first_bit, TOP))) >> vec4(max(first_bit, TOP) - TOP);
  return bitcast<vec4<f32>>((moved & vec4({{ MASK }}u << TOP)) | vec4({{ 127 + BITS }}u << 23u));
{% endif %}
}

{{ entry(THREADS) }}
  let row = group % {{ rows }};
  let panel = group / {{ rows }};
  let slice = thread / {{ LANES }}u;
  let lane = thread % {{ LANES }}u;
  var square = vec4<f32>();
{% for q in range(QUADS) %}
  var sum{{ q }} = vec4<f32>();
{% endfor %}

  for (var step = 0u; step < {{ STEPS }}u; step += {{ UNROLL }}u) {
{# All loads come first, so that their waits overlap. Past the end the vector is zero, so any word will do. #}
{% for u in range(UNROLL) %}
    let place{{ u }} = (step + {{ u }}u) * {{ SLICES }}u + slice;
    let word{{ u }} = {{ "place%d" % u if WORDS % SLICES == 0 else "min(place%d, %du)" % (u, WORDS - 1) }};
  {% for q in range(QUADS) %}
    let codes{{ u }}_{{ q }} = load_words(panel, word{{ u }}, lane + {{ q * LANES }}u);
  {% endfor %}
{% endfor %}
{% for u in range(UNROLL) %}
  {% for q in range(QUADS) %}
    {% set block = "panel, word%d / %du, lane + %du" % (u, WORDS_IN_BLOCK, q * LANES) %}
    let scale{{ u }}_{{ q }} = load_scales({{ block }});
    let zero{{ u }}_{{ q }} = vec4<f32>({{ zero or "load_zeros(%s)" % block }});
  {% endfor %}
  {% for n in range(CODES // 4) %}
    var x{{ u }}_{{ n }} = load_x(row, place{{ u }} * {{ CODES // 4 }}u + {{ n }}u);
    {% if epsilon %}
    square += x{{ u }}_{{ n }} * x{{ u }}_{{ n }};
    x{{ u }}_{{ n }} *= load_gain(place{{ u }} * {{ CODES // 4 }}u + {{ n }}u);
    {% endif %}
  {% endfor %}
{% endfor %}
{% for u in range(UNROLL) %}
    let total{{ u }} = dot(vec4(1.0), {% for n in range(CODES // 4) %}{{ " + " if n }}x{{ u }}_{{ n }}{% endfor %});
  {% for q in range(QUADS) %}
    {
      var products = (zero{{ u }}_{{ q }} + {{ BASE }}.0) * -total{{ u }};
    {% for i in range(CODES) %}
      products += levels(codes{{ u }}_{{ q }}, {{ i * BITS }}u) * x{{ u }}_{{ i // 4 }}.{{ "xyzw"[i % 4] }};
    {% endfor %}
      sum{{ q }} += products * scale{{ u }}_{{ q }};
    }
  {% endfor %}
{% endfor %}
  }

{% for q in range(QUADS) %}
  sums[slice * {{ CELLS }}u + lane + {{ q * LANES }}u] = sum{{ q }};
{% endfor %}
{% if epsilon %}
  if lane == 0u { squares[slice] = square.x + square.y + square.z + square.w; }
{% endif %}
  workgroupBarrier();
{% if RUNS %}
  {# Many slices add up in two rounds. Each thread of the first writes over a place that only it has read. #}
  if thread < {{ RUNS * CELLS }}u {
    sums[thread] += {% for other in range(RUNS, SLICES, RUNS) %}{{ " + " if not loop.first }}sums[thread + {{ other * CELLS }}u]{% endfor %};
  {% if epsilon %}
    if thread < {{ RUNS }}u {
      squares[thread] += {% for other in range(RUNS, SLICES, RUNS) %}{{ " + " if not loop.first }}squares[thread + {{ other }}u]{% endfor %};
    }
  {% endif %}
  }
  workgroupBarrier();
{% endif %}
  for (var cell = thread; cell < {{ CELLS }}u; cell += {{ THREADS }}u) {
    var sum = {% for run in range(RUNS or SLICES) %}{{ " + " if not loop.first }}sums[cell + {{ run * CELLS }}u]{% endfor %};
{% if epsilon %}
    let energy = {% for run in range(RUNS or SLICES) %}{{ " + " if not loop.first }}squares[{{ run }}]{% endfor %};
    sum *= inverseSqrt(energy / {{ DEPTH }}.0 + {{ epsilon }});
{% endif %}
    store(row, panel * {{ CELLS }}u + cell, sum);
  }
}
