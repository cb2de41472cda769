{# A matrix product on the matrix units, with f32 sums. A workgroup computes one ROWS x COLUMNS tile of the
   result, and walks the inner axis in steps of DEPTH. Each subgroup computes one block of the tile, as fragments: the
   opaque matrices that a subgroup multiplies in one call.

                         +-----------+-----------+
                   DEPTH |  panel 2  |  panel 3  |  B, this step. With LAYERS = 2, each half of the depth has
           DEPTH         +-----------+-----------+  panels of its own.
        +---------+      +-----+-----+-----------+
        |         |      | 0_0 | 0_1 |           |  A block is BLOCK_ROWS x BLOCK_COLUMNS. Block 0 is drawn with
        | panel 0 |      +-----+-----+  block 1  |  its FRAGMENTS_DOWN x FRAGMENTS_ACROSS fragments, which are
        |         |      | 1_0 | 1_1 |           |  the variables sum0_0 to sum1_1.
   ROWS +---------+      +-----+-----+-----------+
        | panel 1 |      |  block 2  |  block 3  |
        +---------+      +-----------+-----------+
       A, this step               COLUMNS

   Operands pass through the panels, which are workgroup memory, in packs: one vec4<u32> holds PACK operands, eight of
   f16 or four of f32. Rows are padded by one pack against bank conflicts. The next step's operands are fetched into
   registers during this step's arithmetic, and with two PAGES of panels a step needs one barrier less. Results leave
   through the same memory, since the epilogue needs single values. The LOADER, a file `units_*.wgsl`, fetches the
   operands and writes them to the panels.

   Offsets within a panel are constants, which Tint does not check at run time. On an H100 its checks cost a sixth of
   the time. #}
{% from "common.wgsl" import entry with context %}
{% set BLOCKS_DOWN, BLOCKS_ACROSS = ROWS // BLOCK_ROWS, COLUMNS // BLOCK_COLUMNS %}
{% set THREADS = BLOCKS_DOWN * BLOCKS_ACROSS * SUBGROUP %}
{% set FRAGMENTS_DOWN, FRAGMENTS_ACROSS = BLOCK_ROWS // FRAGMENT_ROWS, BLOCK_COLUMNS // FRAGMENT_COLUMNS %}
{% set DEPTH_PACKS, COLUMN_PACKS = DEPTH // PACK, COLUMNS // PACK %}
{% set BLOCK_PACKS, BLOCK_QUADS = BLOCK_COLUMNS // PACK, BLOCK_COLUMNS // 4 %}
{% set A_PITCH, B_PITCH, RESULT_PITCH = DEPTH_PACKS + 1, BLOCK_PACKS + 1, BLOCK_QUADS + 1 %}
{% set A_LOADS, B_LOADS = ROWS * DEPTH_PACKS // THREADS, DEPTH * COLUMN_PACKS // THREADS %}
{% set LAYER_DEPTH = DEPTH // LAYERS %}
{% set PAGE = BLOCKS_DOWN + LAYERS * BLOCKS_ACROSS %}
{% set THREAD_QUADS = FRAGMENT_ROWS * BLOCK_QUADS // SUBGROUP %}
{% set splits_operands = LOADER == "split" %}
var<workgroup> panels: array<array<vec4<u32>, {{ PANEL_PACKS }}>, {{ PANELS }}>;

{# Where a thread's n-th pack of A goes. #}
{% macro place_of_a(page, thread, n, block_rows=BLOCK_ROWS) -%}
{% set row = "(%s / %du + %du)" % (thread, DEPTH_PACKS, n * THREADS // DEPTH_PACKS) -%}
panels[{{ page }} + {{ row }} / {{ block_rows }}u]
  [{{ row }} % {{ block_rows }}u * {{ A_PITCH }}u + {{ thread }} % {{ DEPTH_PACKS }}u]
{%- endmacro %}

{# Where its pack of B at a depth goes. #}
{% macro place_of_b(page, depth) -%}
panels[{{ page }} + {{ BLOCKS_DOWN }}u + ({{ depth }}) / {{ LAYER_DEPTH }}u * {{ BLOCKS_ACROSS }}u
    + thread % {{ COLUMN_PACKS }}u / {{ BLOCK_PACKS }}u]
  [({{ depth }}) % {{ LAYER_DEPTH }}u * {{ B_PITCH }}u + thread % {{ BLOCK_PACKS }}u]
{%- endmacro %}

{% import "units_" ~ LOADER ~ ".wgsl" as loader with context %}
{{ loader.define() }}

{# Adds the products of one fragment's worth of the step's depth, from `depth` on. #}
{% macro accumulate(depth) %}
  {% set parts = ("", "_low") if splits_operands else ("",) %}
    {
  {% for down in range(FRAGMENTS_DOWN) %}
    {% for part in parts %}
      let a{{ down }}{{ part }} = subgroupMatrixLoad<{{ Left }}, row_major>(
        &panels[a_panel + {{ loop.index0 * PAGE }}u],
        {{ down * FRAGMENT_ROWS * A_PITCH + depth // PACK }}u, {{ A_PITCH }}u);
    {% endfor %}
  {% endfor %}
  {% for across in range(FRAGMENTS_ACROSS) %}
    {% if LOADER == "bytes" %}
      let b{{ across }} = subgroupMatrixLoad<{{ Right }}, col_major>(
        &panels[b_panel], {{ across * FRAGMENT_COLUMNS * A_PITCH + depth // PACK }}u, {{ A_PITCH }}u);
    {% endif %}
    {% for part in parts if LOADER != "bytes" %}
      let b{{ across }}{{ part }} = subgroupMatrixLoad<{{ Right }}, row_major>(
        &panels[b_panel + {{ loop.index0 * PAGE + depth // LAYER_DEPTH * BLOCKS_ACROSS }}u],
        {{ depth % LAYER_DEPTH * B_PITCH + across * FRAGMENT_COLUMNS // PACK }}u, {{ B_PITCH }}u);
    {% endfor %}
    {% for of_a, of_b in [("", "_low"), ("", ""), ("_low", "")] if splits_operands or of_a == of_b %}
      {% for down in range(FRAGMENTS_DOWN) %}
        {% set sum = "sum%d_%d%s" % (down, across, of_a or of_b) %}
      {{ sum }} = subgroupMatrixMultiplyAccumulate(a{{ down }}{{ of_a }}, b{{ across }}{{ of_b }}, {{ sum }});
      {% endfor %}
    {% endfor %}
  {% endfor %}
    }
{% endmacro %}

{# A band is one row of a block's fragments. Registers cannot be indexed, so each band has its own branch. #}
{% macro write_band_to_panel(part="") %}
    workgroupBarrier();
  {% for down in range(FRAGMENTS_DOWN) %}
    if band == {{ down }}u {
    {% for across in range(FRAGMENTS_ACROSS) %}
      subgroupMatrixStore<row_major>(
        &panels[block], {{ across * FRAGMENT_COLUMNS // 4 }}u,
        sum{{ down }}_{{ across }}{{ part }}, {{ RESULT_PITCH }}u);
    {% endfor %}
    }
  {% endfor %}
    workgroupBarrier();
{% endmacro %}

{# Of a thread's n-th quad in a band. #}
{% macro row_of(n) -%}
(({{ n }}) * {{ SUBGROUP }}u + lane) / {{ BLOCK_QUADS }}u
{%- endmacro %}

{% macro from_panel(n) -%}
bitcast<vec4<{{ "i32" if LOADER == "bytes" else "f32" }}>>(
  panels[block][{{ row_of(n) }} * {{ RESULT_PITCH }}u + (({{ n }}) * {{ SUBGROUP }}u + lane) % {{ BLOCK_QUADS }}u])
{%- endmacro %}

{# A turn finishes several quads before it stores any: a residual's loads overlap only if no store lies between them. #}
{% macro finish_and_store_band() %}
  {% set AT_ONCE = THREAD_QUADS if splits_operands else [4, THREAD_QUADS] | min %}
    let band_row = block_row + band * {{ FRAGMENT_ROWS }}u;
    for (var turn = 0u; turn < {{ THREAD_QUADS // AT_ONCE }}u; turn++) {
  {% for n in range(AT_ONCE) %}
    {% set number = "turn * %du + %du" % (AT_ONCE, n) %}
      let row{{ n }} = {{ row_of(number) }};
      let quad{{ n }} = (({{ number }}) * {{ SUBGROUP }}u + lane) % {{ BLOCK_QUADS }}u;
      var sums{{ n }} = {{ from_panel(number) }}{{ " + rest%d" % n if splits_operands }};
  {% endfor %}
      {{ loader.unscale_or_sum_again(AT_ONCE) if splits_operands }}
  {% for n in range(AT_ONCE) %}
      let done{{ n }} = finish(batch, band_row + row{{ n }}, block_quad + quad{{ n }}, sums{{ n }});
  {% endfor %}
  {% for n in range(AT_ONCE) %}
      store_finished(batch, band_row + row{{ n }}, block_quad + quad{{ n }}, done{{ n }});
  {% endfor %}
    }
{% endmacro %}

{{ entry(THREADS, ["subgroup_id", "subgroup_invocation_id"], DEMANDED_SUBGROUP) }}
  let first_quad = group % {{ column_tiles }} * {{ COLUMNS // 4 }}u;
  let first_row = group / {{ column_tiles }} % {{ row_tiles }} * {{ ROWS }}u;
  let batch = group / {{ column_tiles }} / {{ row_tiles }};
  let block = subgroup_id % {{ BLOCKS_DOWN * BLOCKS_ACROSS }}u;
  let lane = subgroup_invocation_id % {{ SUBGROUP }}u;
{% for down in range(FRAGMENTS_DOWN) %}
  {% for across in range(FRAGMENTS_ACROSS) %}
  var sum{{ down }}_{{ across }} = {{ Result }}();
    {% if splits_operands %}
  var sum{{ down }}_{{ across }}_low = {{ Result }}();
    {% endif %}
  {% endfor %}
{% endfor %}
  {{ loader.fetch("0u", declare="var") }}

  for (var step = 0u; step < {{ steps }}; step++) {
    let page = {{ "step %% 2u * %du" % PAGE if PAGES == 2 else "0u" }};
    {{ loader.write_to_panels() }}
    workgroupBarrier();
    if step + 1u < {{ steps }} {
      {{ loader.fetch("step + 1u") }}
    }
    let a_panel = page + block / {{ BLOCKS_ACROSS }}u;
    let b_panel = page + {{ BLOCKS_DOWN }}u + block % {{ BLOCKS_ACROSS }}u;
{% for depth in range(0, DEPTH, FRAGMENT_DEPTH) %}
    {{ accumulate(depth) }}
{% endfor %}
{% if PAGES == 1 %}
    workgroupBarrier();
{% endif %}
  }
  {{ loader.share_peaks() if splits_operands }}

  let block_row = first_row + block / {{ BLOCKS_ACROSS }}u * {{ BLOCK_ROWS }}u;
  let block_quad = first_quad + block % {{ BLOCKS_ACROSS }}u * {{ BLOCK_QUADS }}u;
  {# A loop, so that the epilogue's code appears only a few times and compiles sooner. #}
  for (var band = 0u; band < {{ FRAGMENTS_DOWN }}u; band++) {
{% if splits_operands %}
    {{ write_band_to_panel("_low") }}
  {% for n in range(THREAD_QUADS) %}
    let rest{{ n }} = {{ from_panel("%du" % n) }} * 0x1p-11f;
  {% endfor %}
{% endif %}
    {{ write_band_to_panel() }}
    {{ finish_and_store_band() }}
  }
  {{ check_loops() }}
}
