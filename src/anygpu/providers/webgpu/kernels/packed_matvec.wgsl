{# A vector times a panel of packed weights. A thread takes QUADS times four columns, and every SLICES-th word of them.
   It unpacks in registers: a code is masked where it lies, and the vector's element is scaled down to make up for the
   missing shift. The zero point is taken off once a word, times the sum of the elements.

   With `epsilon` the vector is RMS-normalised on the way. That only scales the result, so its squares are summed
   beside the products. #}
{% from "common.wgsl" import entry with context %}
{% set CELLS, CODES, MASK = PANEL // 4, 32 // BITS, 2 ** BITS - 1 %}
{% set LANES = CELLS // QUADS %}
{% set THREADS = LANES * SLICES %}
{% set RUNS = [THREADS // CELLS, 8] | min if SLICES > 16 else 0 %}
var<workgroup> sums: array<vec4<f32>, {{ SLICES * CELLS }}>;
{% if epsilon %}
var<workgroup> squares: array<f32, {{ SLICES }}>;
{% endif %}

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
{% for u in range(UNROLL) %}
    {
      let place = (step + {{ u }}u) * {{ SLICES }}u + slice;
      {# Past the end the vector is zero, so any word will do. #}
      let word = {{ "place" if WORDS % SLICES == 0 else "min(place, %du)" % (WORDS - 1) }};
      var total = 0.0;
  {% for n in range(CODES // 4) %}
      var x{{ n }} = load_x(row, place * {{ CODES // 4 }}u + {{ n }}u);
    {% if epsilon %}
      square += x{{ n }} * x{{ n }};
      x{{ n }} *= load_gain(place * {{ CODES // 4 }}u + {{ n }}u);
    {% endif %}
      total += x{{ n }}.x + x{{ n }}.y + x{{ n }}.z + x{{ n }}.w;
    {% if not listed %}
      x{{ n }} *= vec4({% for i in range(4) %}0x1p-{{ (4 * n + i) * BITS }}f, {% endfor %});
    {% endif %}
  {% endfor %}
  {% for q in range(QUADS) %}
      {
        let cell = lane + {{ q * LANES }}u;
        let codes = load_words(panel, word, cell);
    {% if zero %}
        var products = vec4(-{{ "(%s)" % zero }} * total);
    {% else %}
        var products = vec4<f32>(load_zeros(panel, word / {{ WORDS_IN_BLOCK }}u, cell)) * -total;
    {% endif %}
    {% for i in range(CODES) %}
      {% set x = "x%d.%s" % (i // 4, "xyzw"[i % 4]) %}
      {% if listed %}
        { let c = (codes >> vec4({{ i * BITS }}u)) & vec4({{ MASK }}u); products += vec4(level(c.x), level(c.y), level(c.z), level(c.w)) * {{ x }}; }
      {% else %}
        products += vec4<f32>(codes & vec4({{ MASK * 2 ** (i * BITS) }}u)) * {{ x }};
      {% endif %}
    {% endfor %}
        sum{{ q }} += products * load_scales(panel, word / {{ WORDS_IN_BLOCK }}u, cell);
      }
  {% endfor %}
    }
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
