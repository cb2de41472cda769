{# A matrix product on the matrix units: f16 operands, f32 sums. A workgroup computes a ROWS x COLUMNS tile, and each
   of its subgroups a block of that, as fragments of M x N. Operands pass through workgroup memory in elements of eight
   halves, in rows padded by one element against bank conflicts. Results leave through the same memory, since a
   fragment is opaque and the epilogue needs single values. #}
{% from "common.wgsl" import entry with context %}
{% set ACROSS = COLUMNS // BLOCK_COLUMNS %}
{% set THREADS = ROWS // BLOCK_ROWS * ACROSS * SUBGROUP %}
{% set FM, FN, KO, CO = BLOCK_ROWS // M, BLOCK_COLUMNS // N, DEPTH // 8, COLUMNS // 8 %}
{% set A_LOADS, B_LOADS = ROWS * KO // THREADS, DEPTH * CO // THREADS %}
{% set B_START = ROWS * (KO + 1) %}
{% set STRIP = BLOCK_COLUMNS // 4 %}
var<workgroup> tile: array<vec4<u32>, {{ SHARED_QUADS }}>;

fn fetch_a(batch: u32, first_row: u32, step: u32, place: u32) -> vec4<u32> {
  let row = first_row + place / {{ KO }}u;
  let quad = (step * {{ KO }}u + place % {{ KO }}u) * 2u;
  return vec4(load_a(batch, row, quad), load_a(batch, row, quad + 1u));
}
fn fetch_b(batch: u32, first_quad: u32, step: u32, place: u32) -> vec4<u32> {
  let depth = step * {{ DEPTH }}u + place / {{ CO }}u;
  let quad = first_quad + place % {{ CO }}u * 2u;
  return vec4(load_b(batch, depth, quad), load_b(batch, depth, quad + 1u));
}

{{ entry(THREADS, ["subgroup_id", "subgroup_invocation_id"]) }}
  let first_quad = group % {{ column_tiles }} * {{ COLUMNS // 4 }}u;
  let first_row = group / {{ column_tiles }} % {{ row_tiles }} * {{ ROWS }}u;
  let batch = group / {{ column_tiles }} / {{ row_tiles }};
  let block_row = subgroup_id / {{ ACROSS }}u * {{ BLOCK_ROWS }}u;
  let block_column = subgroup_id % {{ ACROSS }}u * {{ BLOCK_COLUMNS }}u;
{% for i in range(FM) %}
  {% for j in range(FN) %} var sum{{ i }}_{{ j }} = subgroup_matrix_result<f32, {{ N }}, {{ M }}>();{% endfor %}

{% endfor %}
{% for n in range(A_LOADS) %}
  var next_a{{ n }} = fetch_a(batch, first_row, 0u, thread + {{ n * THREADS }}u);
{% endfor %}
{% for n in range(B_LOADS) %}
  var next_b{{ n }} = fetch_b(batch, first_quad, 0u, thread + {{ n * THREADS }}u);
{% endfor %}

  for (var step = 0u; step < {{ steps }}; step++) {
    let page = {{ "step %% 2u * %du" % (B_START + DEPTH * (CO + 1)) if PAGES == 2 else "0u" }};
{% for n in range(A_LOADS) %}
    tile[page + (thread + {{ n * THREADS }}u) / {{ KO }}u * {{ KO + 1 }}u + thread % {{ KO }}u] = next_a{{ n }};
{% endfor %}
{% for n in range(B_LOADS) %}
    tile[page + {{ B_START }}u + (thread + {{ n * THREADS }}u) / {{ CO }}u * {{ CO + 1 }}u + thread % {{ CO }}u] = next_b{{ n }};
{% endfor %}
    workgroupBarrier();
    if step + 1u < {{ steps }} {
{% for n in range(A_LOADS) %}
      next_a{{ n }} = fetch_a(batch, first_row, step + 1u, thread + {{ n * THREADS }}u);
{% endfor %}
{% for n in range(B_LOADS) %}
      next_b{{ n }} = fetch_b(batch, first_quad, step + 1u, thread + {{ n * THREADS }}u);
{% endfor %}
    }
    let a_start = page + block_row * {{ KO + 1 }}u;
    let b_start = page + {{ B_START }}u + block_column / 8u;
{% for k in range(0, DEPTH, K) %}
    {
  {% for i in range(FM) %}
      let a{{ i }} = subgroupMatrixLoad<subgroup_matrix_left<f16, {{ K }}, {{ M }}>, row_major>(&tile, a_start + {{ i * M * (KO + 1) + k // 8 }}u, {{ KO + 1 }}u);
  {% endfor %}
  {% for j in range(FN) %}
      let b{{ j }} = subgroupMatrixLoad<subgroup_matrix_right<f16, {{ N }}, {{ K }}>, row_major>(&tile, b_start + {{ k * (CO + 1) + j * N // 8 }}u, {{ CO + 1 }}u);
    {% for i in range(FM) %}
      sum{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a{{ i }}, b{{ j }}, sum{{ i }}_{{ j }});
    {% endfor %}
  {% endfor %}
    }
{% endfor %}
{% if PAGES == 1 %}
    workgroupBarrier();
{% endif %}
  }

  let strip = subgroup_id * {{ M * (STRIP + 1) }}u;
  {# A loop, so that the epilogue's code appears once and compiles sooner. #}
  for (var band = 0u; band < {{ FM }}u; band++) {
    workgroupBarrier();
{% for i in range(FM) %}
    if band == {{ i }}u {
  {% for j in range(FN) %}
      subgroupMatrixStore<row_major>(&tile, strip + {{ j * N // 4 }}u, sum{{ i }}_{{ j }}, {{ STRIP + 1 }}u);
  {% endfor %}
    }
{% endfor %}
    workgroupBarrier();
    for (var first = 0u; first < {{ M * STRIP }}u; first += {{ SUBGROUP }}u) {
      let row = (first + subgroup_invocation_id) / {{ STRIP }}u;
      let quad = (first + subgroup_invocation_id) % {{ STRIP }}u;
      let sums = bitcast<vec4<f32>>(tile[strip + row * {{ STRIP + 1 }}u + quad]);
      store(batch, first_row + block_row + band * {{ M }}u + row, first_quad + block_column / 4u + quad, sums);
    }
  }
}
