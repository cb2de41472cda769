{# Attention for few queries. A workgroup takes one query of one head through its keys, KEYS at a time. The `parts` of
   a head take such tiles in turn, so they are equally busy however little of a cache is in use.
   `attention.wgsl` explains the running softmax.

        1. a thread multiplies a quad        2. a thread adds up       3. a thread weighs a quad
           of every SLICES-th key               and masks one key's       of every SLICES-th value

           +---------------+                     +----------+               +---------------+
           | 0   1   2   3 |  slice 0            | thread 0 |               | 0   1   2   3 |
      KEYS | 4   5   6   7 |  slice 1     -->    | thread 1 |  -- exp -->   | 4   5   6   7 |
           | 0   1   2   3 |  slice 0            | thread 2 |               | 0   1   2   3 |
           | 4   5   6   7 |  slice 1            | thread 3 |               | 4   5   6   7 |
           +---------------+                     +----------+               +---------------+
             K, this step                           scores                    V, this step

   Each digit is a quad, and names its thread. Here SLICES is 2, and each has SLICE_KEYS = 2 keys of a step. Each slice
   keeps a running softmax of its own, and slice 0 joins them at the end.

   With `appends`, the kernel also puts the token's new key and value into the cache: in place, or while it copies the
   past into the present. It reads them from workgroup memory, since another workgroup may be the one that writes. #}
{% from "common.wgsl" import entry with context %}
{% from "attention.wgsl" import define_dot_add, define_finish, define_scoring, for_values with context %}
{% set THREADS, KEYS, SHARERS = SLICES * VALUE_QUADS, SLICES * SLICE_KEYS, HEADS // SHARED_HEADS %}
{% set LANE_QUADS = (DEPTH_QUADS + VALUE_QUADS - 1) // VALUE_QUADS %}
{% set caches = [("k", DEPTH_QUADS), ("v", VALUE_QUADS)] if appends else [] %}
var<workgroup> own_query: array<vec4<f32>, {{ DEPTH_QUADS }}>;
var<workgroup> products: array<array<f32, {{ VALUE_QUADS // 2 * 2 + 1 }}>, {{ KEYS }}>;  // odd, against bank conflicts
var<workgroup> scores: array<f32, {{ KEYS }}>;
var<workgroup> sums: array<vec4<f32>, {{ THREADS }}>;
var<workgroup> peaks: array<f32, {{ SLICES }}>;
var<workgroup> totals: array<f32, {{ SLICES }}>;
{% for cache, quads in caches %}
var<workgroup> new_{{ cache }}: array<vec4<f32>, {{ quads }}>;

fn {{ cache }}_place(batch: u32, shared_head: u32, key: u32, quad: u32) -> u32 {
  return ((batch * {{ SHARED_HEADS }}u + shared_head) * {{ keys }} + key) * {{ quads }}u + quad;
}
  {% if in_place %}
fn load_{{ cache }}(batch: u32, shared_head: u32, key: u32, quad: u32) -> vec4<f32> {
  return present_{{ cache }}_get4({{ cache }}_place(batch, shared_head, key, quad));
}
  {% endif %}
{% endfor %}
{{ define_dot_add() }}
{{ define_scoring("f32") }}
{{ define_finish() }}

{# Here and below, a place past the end repeats the last key, with a weight and a value of zero. #}
{% macro fetch_keys_and_values(start) %}
  {% for n in range(SLICE_KEYS) %}
    let key{{ n }} = min({{ start }} + slice + {{ n * SLICES }}u, own_span.y - 1u);
    {% for turn in range(LANE_QUADS) %}
    k{{ n }}_{{ turn }} = load_k(batch, shared_head, key{{ n }}, quad{{ turn }});
    {% endfor %}
  {% endfor %}
  {% for n in range(SLICE_KEYS) %}
    v{{ n }} = load_v(batch, shared_head, key{{ n }}, lane);
  {% endfor %}
{% endmacro %}

{% macro take_the_new_row() %}
    if new_key - start < {{ KEYS }}u {
  {% for n in range(SLICE_KEYS) %}
      if start + slice + {{ n * SLICES }}u == new_key {
    {% for turn in range(LANE_QUADS) %}
        k{{ n }}_{{ turn }} = new_k[quad{{ turn }}];
    {% endfor %}
        v{{ n }} = new_v[lane];
      }
  {% endfor %}
    }
{% endmacro %}

{% macro multiply_keys() %}
  {% for n in range(SLICE_KEYS) %}
    var product{{ n }} = 0.0;
    {% for turn in range(LANE_QUADS) %}
    {% if (turn + 1) * VALUE_QUADS > DEPTH_QUADS %}if lane + {{ turn * VALUE_QUADS }}u < {{ DEPTH_QUADS }}u {% endif %}
    { product{{ n }} = dot_add(own_query[quad{{ turn }}], k{{ n }}_{{ turn }}, product{{ n }}); }
    {% endfor %}
    products[slice + {{ n * SLICES }}u][lane] = product{{ n }};
  {% endfor %}
{% endmacro %}

{% macro score_own_key() %}
      let product = {% for lane in range(VALUE_QUADS) %}{{ " + " if lane }}products[thread][{{ lane }}]{% endfor %};
      let score = masked(product, batch, head, query, min(start + thread, span.y - 1u));
      scores[thread] = select(-f32_infinity(), score, start + thread < span.y);
{% endmacro %}

{# Fades the total and the sum so far to the peak of the slice's scores. #}
{% macro raise_peak() %}
    var peak = state.x;
  {% for n in range(SLICE_KEYS) %}
    let score{{ n }} = scores[slice + {{ n * SLICES }}u];
    peak = max(peak, score{{ n }});
  {% endfor %}
    let fading = exp(state.x - peak);
    state = vec2(peak, state.y * fading);
    sum *= {{ for_values("fading") }};
{% endmacro %}

{% macro add_weighted_values() %}
  {% for n in range(SLICE_KEYS) %}
    let weight{{ n }} = exp(score{{ n }} - peak);
    state.y += weight{{ n }};
    sum += {{ for_values("weight%d" % n) }} * select(vec4(0.0), v{{ n }}, start + slice + {{ n * SLICES }}u < span.y);
  {% endfor %}
{% endmacro %}

{% macro join_slices() %}
  if lane == 0u { peaks[slice] = state.x; }
  workgroupBarrier();
  var peak = peaks[0];
  {% for other in range(1, SLICES) %}
  peak = max(peak, peaks[{{ other }}]);
  {% endfor %}
  let share = exp(state.x - peak);
  sums[thread] = sum * {{ for_values("share") }};
  if lane == 0u { totals[slice] = state.y * share; }
  workgroupBarrier();
  if slice == 0u {
    var total = totals[0];
    sum = sums[lane];
  {% for other in range(1, SLICES) %}
    total += totals[{{ other }}];
    sum += sums[lane + {{ other * VALUE_QUADS }}u];
  {% endfor %}
    finish(batch, query, head, part, lane, sum, peak, total);
  }
{% endmacro %}

{# Of the workgroups that share a cache, the first writes its new row. #}
{% macro append_in_place(cache, quads) %}
  if head % {{ SHARERS }}u == 0u && part == 0u && new_key < {{ keys }} {
    for (var quad = thread; quad < {{ quads }}u; quad += {{ THREADS }}u) {
      present_{{ cache }}_set4({{ cache }}_place(batch, shared_head, new_key, quad), new_{{ cache }}[quad]);
    }
  }
{% endmacro %}

{# The workgroups that share a cache share the work of copying it. #}
{% macro append_while_copying(cache, quads) %}
  for (
    var place = (part * {{ SHARERS }}u + head % {{ SHARERS }}u) * {{ THREADS }}u + thread;
    place < {{ keys }} * {{ quads }}u;
    place += {{ parts }} * {{ SHARERS * THREADS }}u
  ) {
    let key = place / {{ quads }}u;
    let quad = place % {{ quads }}u;
    let entry = select(load_{{ cache }}(batch, shared_head, key, quad), new_{{ cache }}[quad], key == new_key);
    present_{{ cache }}_set4({{ cache }}_place(batch, shared_head, key, quad), entry);
  }
{% endmacro %}

{{ entry(THREADS) }}
  let head = group % {{ HEADS }}u;
  let part = group / {{ HEADS }}u % {{ parts }};
  let query = group / {{ HEADS }}u / {{ parts }} % {{ queries }};
  let batch = group / {{ HEADS }}u / {{ parts }} / {{ queries }};
  let shared_head = head / {{ SHARERS }}u;
  let lane = thread % {{ VALUE_QUADS }}u;
  let slice = thread / {{ VALUE_QUADS }}u;
{% if appends %}
  let new_key = u32(load_start(batch));
{% endif %}
{% for turn in range(LANE_QUADS) %}
  let quad{{ turn }} = min(lane + {{ turn * VALUE_QUADS }}u, {{ DEPTH_QUADS - 1 }}u);
{% endfor %}
{% for n in range(SLICE_KEYS) %}
  {% for turn in range(LANE_QUADS) %}
  var k{{ n }}_{{ turn }}: vec4<f32>;
  {% endfor %}
  var v{{ n }}: vec4<f32>;
{% endfor %}

  let own_span = visible(batch, query, 0u) + vec2(part * {{ KEYS }}u, 0u);
  if own_span.x < own_span.y { {{ fetch_keys_and_values("own_span.x") }} }
  if thread == {{ THREADS - 1 }}u { shared_span = own_span; }
  for (var quad = thread; quad < {{ DEPTH_QUADS }}u; quad += {{ THREADS }}u) {
    own_query[quad] = load_q(batch, head, query, quad);
{% if appends %}
    new_k[quad] = load_new_k(batch, shared_head, quad);
{% endif %}
  }
{% if appends %}
  if slice == {{ SLICES // 2 }}u { new_v[lane] = load_new_v(batch, shared_head, lane); }
{% endif %}
  let span = workgroupUniformLoad(&shared_span);

  var state = initial(head, part == 0u && slice == 0u);  // the peak and the total
  var sum = vec4<f32>();
  let stride = {{ parts }} * {{ KEYS }}u;
  for (var start = span.x; start < span.y; start += stride) {
    {{ take_the_new_row() if appends }}
    {{ multiply_keys() }}
    workgroupBarrier();
    if thread < {{ KEYS }}u {
      {{ score_own_key() }}
    }
    workgroupBarrier();
    {{ raise_peak() }}
    {{ add_weighted_values() }}
    if start + stride < span.y { {{ fetch_keys_and_values("start + stride") }} }
  }

{% for cache, quads in caches %}
  {{ append_in_place(cache, quads) if in_place else append_while_copying(cache, quads) }}
{% endfor %}
  {{ join_slices() }}
  {{ check_loops() }}
}
