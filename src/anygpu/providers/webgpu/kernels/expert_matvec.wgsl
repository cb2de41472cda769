{# Each row times the packed weights of its own expert. A workgroup takes one row and one panel of PANEL columns, which
   is one unbroken run of memory. A word is a u32 of CODES codes that follow each other down a column.

     row -> expert -> panel    cell 0   cell 1   cell 2   cell 3
                             +--------+--------+--------+--------+
                      word 0 |   0    |   1    |   2    |   3    |  slice 0     Each box is a vec4 of words, for four
                      word 1 |   4    |   5    |   6    |   7    |  slice 1     columns, and names the thread that takes
                      word 2 |   0    |   1    |   2    |   3    |  slice 0     it. Here SLICES is 2. The slices add up
                             +--------+--------+--------+--------+              at the end.

   A weight is (code - zero) * scale, with a zero point and a scale for each WORDS_IN_BLOCK words of a column. With
   `listed`, a table gives the level that stands in the code's place. #}
{% from "common.wgsl" import entry, all_reduce with context %}
{% set CELLS, CODES, MASK = PANEL // 4, 32 // BITS, 2 ** BITS - 1 %}
{{ all_reduce("add_slices", "vec4<f32>", "a + b", SLICES * CELLS, SLICES, CELLS) }}
fn levels(words: vec4<u32>) -> vec4<f32> {
  let codes = words & vec4({{ MASK }}u);
  return {{ "vec4(level(codes.x), level(codes.y), level(codes.z), level(codes.w))" if listed else "vec4<f32>(codes)" }};
}

{# Past the end x is zero, so any word will do. #}
{% macro load(n) %}
    let place{{ n }} = first + {{ n * SLICES }}u + slice;
    let word{{ n }} = min(place{{ n }}, {{ WORDS - 1 }}u);
    let codes{{ n }} = load_words(panel, word{{ n }}, cell);
    let scale{{ n }} = load_scales(panel, word{{ n }} / {{ WORDS_IN_BLOCK }}u, cell);
    let zero{{ n }} = vec4<f32>({{ zero or "load_zeros(panel, word%d / %du, cell)" % (n, WORDS_IN_BLOCK) }});
{% endmacro %}

{% macro accumulate(n) %}
    var products{{ n }} = vec4<f32>();
  {% for quad in range(CODES // 4) %}
    let x{{ n }}_{{ quad }} = load_x(row, place{{ n }} * {{ CODES // 4 }}u + {{ quad }}u);
    {% for lane in range(4) %}
    products{{ n }} += (levels(codes{{ n }} >> vec4({{ (4 * quad + lane) * BITS }}u)) - zero{{ n }})
      * x{{ n }}_{{ quad }}[{{ lane }}];
    {% endfor %}
  {% endfor %}
    partial += products{{ n }} * scale{{ n }};
{% endmacro %}

{{ entry(SLICES * CELLS) }}
  let row = group / {{ PANELS }}u;
  let own_panel = group % {{ PANELS }}u;
  let panel = u32(load_expert(row)) * {{ PANELS }}u + own_panel;
  let slice = thread / {{ CELLS }}u;
  let cell = thread % {{ CELLS }}u;
  var partial = vec4<f32>();

  {# All loads of weights come first, so that their waits can overlap. #}
  for (var turn = 0u; turn < {{ -(-WORDS // (SLICES * UNROLL)) }}u; turn++) {
    let first = turn * {{ SLICES * UNROLL }}u;
    {% for n in range(UNROLL) %}{{ load(n) }}{% endfor %}
    {% for n in range(UNROLL) %}{{ accumulate(n) }}{% endfor %}
  }

  let sum = add_slices(partial, cell, slice);
  if slice == 0u { store(row, own_panel * {{ CELLS }}u + cell, sum); }
  {{ check_loops() }}
}
