{# A matrix product with its sums in registers. A workgroup computes one ROWS x COLUMNS tile of the result, and walks
   the inner axis in steps of DEPTH. A quad is four neighbours in a row, held as one vec4.

                              COLUMNS
                        +-----------------+
                  DEPTH |  B, this step   |
           DEPTH        +-----------------+
        +---------+     +-----------------+
        |         |     | 0 1 2 3 0 1 2 3 |    Each digit is a quad of the result, and names the thread that sums it.
   ROWS | A, this |     | 4 5 6 7 4 5 6 7 |    Here THREADS_ACROSS is 4 and THREADS_DOWN is 2, so a thread has
        |  step   |     | 0 1 2 3 0 1 2 3 |    THREAD_ROWS = 2 rows of THREAD_QUADS = 2 quads: the variables
        |         |     | 4 5 6 7 4 5 6 7 |    sum0_0, sum0_1, sum1_0 and sum1_1.
        +---------+     +-----------------+

   Interleaving the threads keeps global accesses contiguous and workgroup memory free of bank conflicts. SLICES such
   grids of threads each take every SLICES-th quad of the depth, and add up at the end: that fills a workgroup when
   the tile is small.

   With PAGES, operands pass through workgroup memory, and the next step's are fetched into registers during this
   step's arithmetic. A page is A's rows, an odd number of quads apart, and then B's. Two pages take turns, which saves
   a barrier. With none, each thread loads its own operands and never waits for another.

   As a stand-in, it has the grid and the hooks of a kernel with a larger tile, which it `covers` piece by piece. #}
{% from "common.wgsl" import entry with context %}
{% set THREADS_ACROSS, THREADS_DOWN = COLUMNS // THREAD_COLUMNS, ROWS // THREAD_ROWS %}
{% set THREADS = THREADS_ACROSS * THREADS_DOWN * SLICES %}
{% set THREAD_QUADS, DEPTH_QUADS, COLUMN_QUADS = THREAD_COLUMNS // 4, DEPTH // 4, COLUMNS // 4 %}
{% set A_QUADS, B_QUADS = ROWS * DEPTH_QUADS, DEPTH * COLUMN_QUADS %}
{% set A_LOADS, B_LOADS = (A_QUADS + THREADS - 1) // THREADS, (B_QUADS + THREADS - 1) // THREADS %}
{% set A_PITCH = DEPTH_QUADS + 1 - DEPTH_QUADS % 2 %}
{% set B_START = ROWS * A_PITCH %}
{% set Quad = "vec4<%s>" % scalar %}
{% if SHARED_QUADS %}
var<workgroup> tile: array<{{ Quad }}, {{ SHARED_QUADS }}>;
{% endif %}

fn times(a: {{ scalar }}, b: {{ Quad }}) -> {{ Quad }} {
{% if scalar == "f32" %}
  return a * b;
{% else %}
  return vec4({% for lane in "xyzw" %}dot4I8Packed(u32(a), u32(b.{{ lane }})), {% endfor %});
{% endif %}
}

{% if stores_finished | default %}
fn store(batch: u32, row: u32, quad: u32, sums: {{ Quad }}) {
  store_finished(batch, row, quad, finish(batch, row, quad, sums));
}
{% endif %}
{# Which quads of an operand this thread fetches, and a register for each. Surplus threads repeat the last quad, so
   that fetching needs no branch. #}
{% macro declare_fetches(operand, loads, quads) %}
  {% for n in range(loads) %}
    {% if (n + 1) * THREADS <= quads %}
  let {{ operand }}_place{{ n }} = thread + {{ n * THREADS }}u;
    {% else %}
  let {{ operand }}_place{{ n }} = min(thread + {{ n * THREADS }}u, {{ quads - 1 }}u);
    {% endif %}
  var next_{{ operand }}{{ n }}: {{ "vec2<u32>" if halves else Quad }};
  {% endfor %}
{% endmacro %}

{% macro fetch_operands(step) %}
  {% for n in range(A_LOADS) %}
    next_a{{ n }} = load_a(batch, first_row + a_place{{ n }} / {{ DEPTH_QUADS }}u,
      {{ step }} * {{ DEPTH_QUADS }}u + a_place{{ n }} % {{ DEPTH_QUADS }}u);
  {% endfor %}
  {% for n in range(B_LOADS) %}
    next_b{{ n }} = load_b(batch, {{ step }} * {{ DEPTH }}u + b_place{{ n }} / {{ COLUMN_QUADS }}u,
      first_quad + b_place{{ n }} % {{ COLUMN_QUADS }}u);
  {% endfor %}
{% endmacro %}

{# Surplus threads write nothing. The test is constant in the rounds that have none. #}
{% macro write_fetched_to_page() %}
  {% set unpack = "unpack_halves" if halves else "" %}
  {% for n in range(A_LOADS) %}
    if thread + {{ n * THREADS }}u < {{ A_QUADS }}u || {{ ((n + 1) * THREADS <= A_QUADS) | lower }} {
      tile[page + a_place{{ n }} / {{ DEPTH_QUADS }}u * {{ A_PITCH }}u + a_place{{ n }} % {{ DEPTH_QUADS }}u] =
        {{ unpack }}(next_a{{ n }});
    }
  {% endfor %}
  {% for n in range(B_LOADS) %}
    if thread + {{ n * THREADS }}u < {{ B_QUADS }}u || {{ ((n + 1) * THREADS <= B_QUADS) | lower }} {
      tile[page + {{ B_START }}u + b_place{{ n }}] = {{ unpack }}(next_b{{ n }});
    }
  {% endfor %}
{% endmacro %}

{# Adds the products of one quad of the depth: that quad of each of the thread's rows of A, times four rows of B. #}
{% macro accumulate(depth_quad) %}
    {
  {% for row in range(THREAD_ROWS) %}
    {% if PAGES %}
      let a{{ row }} = tile[a_start + {{ row * THREADS_DOWN * A_PITCH + depth_quad }}u];
    {% else %}
      let a{{ row }} = load_a(batch, first_row + down + {{ row * THREADS_DOWN }}u,
        step * {{ DEPTH_QUADS }}u + slice + {{ depth_quad }}u);
    {% endif %}
  {% endfor %}
  {% for lane in range(4) %}
    {% for quad in range(THREAD_QUADS) %}
      {% set b = "b%d_%d" % (lane, quad) %}
      {% if PAGES %}
      let {{ b }} = tile[b_start + {{ (depth_quad * 4 + lane) * COLUMN_QUADS + quad * THREADS_ACROSS }}u];
      {% else %}
      let {{ b }} = load_b(batch, step * {{ DEPTH }}u + slice * 4u + {{ depth_quad * 4 + lane }}u,
        first_quad + across + {{ quad * THREADS_ACROSS }}u);
      {% endif %}
      {% for row in range(THREAD_ROWS) %}
      sum{{ row }}_{{ quad }} += times(a{{ row }}.{{ "xyzw"[lane] }}, {{ b }});
      {% endfor %}
    {% endfor %}
  {% endfor %}
    }
{% endmacro %}

{# For FXC, whose time grows faster than the code. It leaves the loop as it is, and the driver can still unroll it.
   Each turn shadows the variables that `accumulate` starts from. #}
{% macro accumulate_in_a_loop() %}
    for (var turn = 0u; turn < {{ DEPTH_QUADS // SLICES }}u; turn++) {
  {% if PAGES %}
      let a_start = a_start + turn * {{ SLICES }}u;
      let b_start = b_start + turn * {{ SLICES * 4 * COLUMN_QUADS }}u;
  {% else %}
      let slice = slice + turn * {{ SLICES }}u;
  {% endif %}
      {{ accumulate(0) }}
    }
{% endmacro -%}

{% macro store_sums() %}
  {% for row in range(THREAD_ROWS) %}
    {% for quad in range(THREAD_QUADS) %}
  store(batch, first_row + down + {{ row * THREADS_DOWN }}u,
    first_quad + across + {{ quad * THREADS_ACROSS }}u, sum{{ row }}_{{ quad }});
    {% endfor %}
  {% endfor %}
{% endmacro %}

{# For a long epilogue, whose code then appears less often. The bound is a uniform, or the driver would unroll this.
   Registers cannot be indexed, so each turn stores the first two rows and moves the others up. #}
{% macro store_sums_in_a_loop() %}
  for (var stored = 0u; stored < {{ looped_rows }}; stored += 2u) {
  {% for row in range(THREAD_ROWS) %}
    {% for quad in range(THREAD_QUADS) %}
      {% if row < 2 %}
    store(batch, first_row + down + (stored + {{ row }}u) * {{ THREADS_DOWN }}u,
      first_quad + across + {{ quad * THREADS_ACROSS }}u, sum{{ row }}_{{ quad }});
      {% else %}
    sum{{ row - 2 }}_{{ quad }} = sum{{ row }}_{{ quad }};
      {% endif %}
    {% endfor %}
  {% endfor %}
  }
{% endmacro %}

{# Each slice writes its whole tile of sums over the pages. Then all threads share the adding and storing. #}
{% macro add_slices_and_store() %}
  {% if PAGES == 2 %}
  workgroupBarrier();
  {% endif %}
  {% for row in range(THREAD_ROWS) %}
    {% for quad in range(THREAD_QUADS) %}
  tile[(slice * {{ ROWS }}u + down + {{ row * THREADS_DOWN }}u) * {{ COLUMN_QUADS }}u
    + across + {{ quad * THREADS_ACROSS }}u] = sum{{ row }}_{{ quad }};
    {% endfor %}
  {% endfor %}
  workgroupBarrier();
  {% for first in range(0, ROWS * COLUMN_QUADS, THREADS) %}
  if thread + {{ first }}u < {{ ROWS * COLUMN_QUADS }}u {
    let place = thread + {{ first }}u;
    var sum = tile[place];
    {% for other in range(1, SLICES) %}
    sum += tile[place + {{ other * ROWS * COLUMN_QUADS }}u];
    {% endfor %}
    store(batch, first_row + place / {{ COLUMN_QUADS }}u, first_quad + place % {{ COLUMN_QUADS }}u, sum);
  }
  {% endfor %}
{% endmacro %}

{{ entry(THREADS) }}
{% if covers is defined %}
  {# The grid is flat, but no driver knows that, and so none unrolls this. #}
  for (var piece = 0u; piece < {{ covers[0] * covers[1] }}u * grid_size.z; piece++) {
  let first_quad = (group % {{ column_tiles }} * {{ covers[1] }}u + piece % {{ covers[1] }}u) * {{ COLUMN_QUADS }}u;
  let first_row =
    (group / {{ column_tiles }} % {{ row_tiles }} * {{ covers[0] }}u + piece / {{ covers[1] }}u) * {{ ROWS }}u;
{% else %}
  let first_quad = group % {{ column_tiles }} * {{ COLUMN_QUADS }}u;
  let first_row = group / {{ column_tiles }} % {{ row_tiles }} * {{ ROWS }}u;
{% endif %}
  let batch = group / {{ column_tiles }} / {{ row_tiles }};
  let across = thread % {{ THREADS_ACROSS }}u;
  let down = thread / {{ THREADS_ACROSS }}u % {{ THREADS_DOWN }}u;
  let slice = {{ "thread / %du" % (THREADS_ACROSS * THREADS_DOWN) if SLICES > 1 else "0u" }};
{% for row in range(THREAD_ROWS) %}
  {% for quad in range(THREAD_QUADS) %}
  var sum{{ row }}_{{ quad }} = {{ Quad }}();
  {% endfor %}
{% endfor %}
{% if PAGES %}
  {{ declare_fetches("a", A_LOADS, A_QUADS) }}
  {{ declare_fetches("b", B_LOADS, B_QUADS) }}
  {{ fetch_operands("0u") }}
{% endif %}

  for (var step = 0u; step < {{ steps }}; step++) {
{% if PAGES %}
    let page = {{ "step %% 2u * %du" % (B_START + B_QUADS) if PAGES == 2 else "0u" }};
    {{ write_fetched_to_page() }}
    workgroupBarrier();
    if step + 1u < {{ steps }} {
      {{ fetch_operands("(step + 1u)") }}
    }
    let a_start = page + down * {{ A_PITCH }}u + slice;
    let b_start = page + {{ B_START }}u + slice * {{ 4 * COLUMN_QUADS }}u + across;
{% endif %}
{% if rolled and DEPTH_QUADS > SLICES %}
    {{ accumulate_in_a_loop() }}
{% else %}
  {% for depth_quad in range(0, DEPTH_QUADS, SLICES) %}
    {{ accumulate(depth_quad) }}
  {% endfor %}
{% endif %}
{% if PAGES == 1 %}
    workgroupBarrier();
{% endif %}
  }

{% if SLICES > 1 %}
  {{ add_slices_and_store() }}
{% elif looped_rows %}
  {{ store_sums_in_a_loop() }}
{% else %}
  {{ store_sums() }}
{% endif %}
{% if covers is defined %}
  workgroupBarrier();
  }
{% endif %}
  {{ check_loops() }}
}
