{# A vector times packed weights. A workgroup computes one panel of PANEL columns for one vector. A word is a u32 of
   CODES codes that follow each other down a column, and a cell is four neighbouring columns.

      x            the panel's words, as they lie in memory
    +---+        +--------+--------+--------+--------+
    |   | word 0 |   0    |   1    |   2    |   3    |  slice 0  \  step 0     Each box is a vec4 of words, and names
    |   | word 1 |   4    |   5    |   6    |   7    |  slice 1  /             the thread that takes it. Here SLICES
    |   | word 2 |   0    |   1    |   2    |   3    |  slice 0  \  step 1     is 2. The slices add up at the end,
    |   | word 3 |   4    |   5    |   6    |   7    |  slice 1  /             and slice 0 stores.
    +---+        +--------+--------+--------+--------+
                   cell 0   cell 1   cell 2   cell 3

   A weight is (code - zero) * scale, with a zero point and a scale for each WORDS_IN_BLOCK words of a column. With
   `listed`, a table gives the level that stands in the code's place.

   With `epsilon` the vector is RMS-normalised on the way. That only scales the result, so its squares are summed
   beside the products. #}
{% from "common.wgsl" import entry with context %}
{% from "packed.wgsl" import define_gate, scales_of, store_sum, sum_again_plainly, sum_of, zeros_of with context %}
{% set CELLS, CODES, MASK = PANEL // 4, 32 // BITS, 2 ** BITS - 1 %}
{% set WORD_QUADS = CODES // 4 %}
{% set LAST_SLICES = 8 if SLICES > 16 else SLICES %}
var<workgroup> sums: array<vec4<f32>, {{ SLICES * CELLS }}>;
{% if epsilon %}
var<workgroup> squares: array<f32, {{ SLICES }}>;
{% endif %}
{% if listed %}
fn levels(words: vec4<u32>) -> vec4<f32> {
  let codes = words & vec4({{ MASK }}u);
  return vec4(level(codes.x), level(codes.y), level(codes.z), level(codes.w));
}
{% endif %}

{# The next three macros take the n-th of a turn's UNROLL steps. Past the end x is zero, so any word will do. #}
{% macro load_codes(n) %}
    let place{{ n }} = (step + {{ n }}u) * {{ SLICES }}u + slice;
    let word{{ n }} = {{ "place%d" % n if WORDS % SLICES == 0 else "min(place%d, %du)" % (n, WORDS - 1) }};
    let codes{{ n }} = load_words(panel, word{{ n }}, cell);
{% endmacro %}

{% macro load_factors(n) %}
    let scale{{ n }} = {{ scales_of("word%d" % n) }};
    let zero{{ n }} = {{ zeros_of("word%d" % n) }};
  {% for quad in range(WORD_QUADS) %}
    var x{{ n }}_{{ quad }} = load_x(row, place{{ n }} * {{ WORD_QUADS }}u + {{ quad }}u);
    {% if epsilon %}
    square += x{{ n }}_{{ quad }} * x{{ n }}_{{ quad }};
    x{{ n }}_{{ quad }} *= load_gain(place{{ n }} * {{ WORD_QUADS }}u + {{ quad }}u);
    {% endif %}
  {% endfor %}
{% endmacro %}

{# The zero point is taken off once a word, times the sum of the elements. A code is masked where it lies, and the
   element is scaled down to make up for the missing shift: on an H100, 11% faster than shifting codes into a float's
   mantissa. #}
{% macro accumulate(n) %}
    var products{{ n }} = zero{{ n }} * -dot(vec4(1.0), {{ sum_of("x" ~ n ~ "_%d", range(WORD_QUADS)) }});
  {% for code in range(CODES) %}
    {% set element, shift = "x%d_%d.%s" % (n, code // 4, "xyzw"[code % 4]), code * BITS %}
    {% if listed %}
    products{{ n }} += levels(codes{{ n }} >> vec4({{ shift }}u)) * {{ element }};
    {% else %}
    products{{ n }} += vec4<f32>(codes{{ n }} & vec4({{ MASK }}u << {{ shift }}u))
      * ({{ element }} * 0x1p-{{ shift }}f);
    {% endif %}
  {% endfor %}
    partial += products{{ n }} * scale{{ n }};
{% endmacro %}

{# Many slices add up in two rounds. Each thread of this first one writes over a place that only it has read. #}
{% macro add_up_to_last_slices() %}
  {% set FOLDED = LAST_SLICES * CELLS %}
  if thread < {{ FOLDED }}u {
    sums[thread] += {{ sum_of("sums[thread + %du]", range(FOLDED, SLICES * CELLS, FOLDED)) }};
  {% if epsilon %}
    if thread < {{ LAST_SLICES }}u {
      squares[thread] += {{ sum_of("squares[thread + %du]", range(LAST_SLICES, SLICES, LAST_SLICES)) }};
    }
  {% endif %}
  }
{% endmacro %}

{{ define_gate() if gate }}

{{ entry(SLICES * CELLS) }}
  let row = group % {{ rows }};
  let panel = group / {{ rows }};
  let slice = thread / {{ CELLS }}u;
  let cell = thread % {{ CELLS }}u;
  var square = vec4<f32>();
  var partial = vec4<f32>();

  {# All loads come first, so that their waits can overlap. #}
  for (var step = 0u; step < {{ STEPS }}u; step += {{ UNROLL }}u) {
    {% for n in range(UNROLL) %}{{ load_codes(n) }}{% endfor %}
    {% for n in range(UNROLL) %}{{ load_factors(n) }}{% endfor %}
    {% for n in range(UNROLL) %}{{ accumulate(n) }}{% endfor %}
  }

  sums[thread] = partial;
{% if epsilon %}
  if cell == 0u { squares[slice] = square.x + square.y + square.z + square.w; }
{% endif %}
  workgroupBarrier();
{% if SLICES > LAST_SLICES %}
  {{ add_up_to_last_slices() }}
  workgroupBarrier();
{% endif %}
  var sum: vec4<f32>;
  if slice == 0u {
    sum = {{ sum_of("sums[cell + %du]", range(0, LAST_SLICES * CELLS, CELLS)) }};
    if !f32_isfinite(sum.x + sum.y + sum.z + sum.w) {
      {{ sum_again_plainly() }}
    }
{% if epsilon %}
    let energy = {{ sum_of("squares[%d]", range(LAST_SLICES)) }};
    sum *= inverseSqrt(energy / {{ DEPTH }}.0 + {{ epsilon }});
{% endif %}
  }
  {{ store_sum() }}
  {{ check_loops() }}
}
