{# LANES threads share a row in one group of trees. In each round they walk a tree each, and then combine those
   leaves in the trees' order, so that a sum is the same for any number of rows. Each lane keeps every LANES-th total.

            lane 0    lane 1
     walks  tree 0    tree 1     then trees 2 and 3, ...
     keeps  0, 2, 4   1, 3, 5    columns of the leaves

   Neighbouring threads have neighbouring rows, so they start down the same tree. #}
{% from "common.wgsl" import entry with context %}
{% set ROWS = THREADS // LANES %}
{% set TOTALS = range((WIDTH + LANES - 1) // LANES) %}
{% if LANES > 1 %}
var<workgroup> reached: array<u32, {{ THREADS }}>;
{% endif %}

fn walk(row: u32, root: u32) -> u32 {
  var node = root;
  while node < {{ BRANCHES }}u {
    let branch = load_branch(node, 0u);
    let key = f32_ordered(load_feature(row, branch.y >> 1u));
    let nan_goes_left = (key == 0xffffffffu) & ((branch.y & 1u) == 1u);
    node = select(branch.z, branch.w, (key > branch.x) & !nan_goes_left);
  }
  return node - {{ BRANCHES }}u;
}
fn combined(a: f32, b: f32) -> f32 { return {{ combine }}; }

{% macro take_in(leaf) %}
{% for n in TOTALS %}
    total{{ n }} = combined(total{{ n }}, load_leaf({{ leaf }}, min(lane + {{ n * LANES }}u, {{ WIDTH - 1 }}u)));
{% endfor %}
{% endmacro %}

{{ entry(THREADS) }}
  let grove = group / {{ blocks }};
  let lane = thread / {{ ROWS }}u;
  let wanted_row = group % {{ blocks }} * {{ ROWS }}u + thread % {{ ROWS }}u;
  let row = min(wanted_row, {{ rows }} - 1u);
{% for n in TOTALS %}
  var total{{ n }} = {{ start }};
{% endfor %}

  for (var first = 0u; first < {{ TREES }}u; first += {{ LANES }}u) {
    let leaf = walk(row, load_root(grove, min(first + lane, {{ TREES - 1 }}u)));
{% if LANES == 1 %}
{{ take_in("leaf") }}
{% else %}
    reached[thread] = leaf;
    workgroupBarrier();
    if lane < {{ WIDTH }}u {
      for (var other = 0u; other < min({{ LANES }}u, {{ TREES }}u - first); other++) {
        let its_leaf = reached[other * {{ ROWS }}u + thread % {{ ROWS }}u];
{{ take_in("its_leaf") }}
      }
    }
    workgroupBarrier();
{% endif %}
  }

{% for n in TOTALS %}
  if wanted_row == row && lane + {{ n * LANES }}u < {{ WIDTH }}u { store(row, grove, lane + {{ n * LANES }}u, total{{ n }}); }
{% endfor %}
  {{ check_loops() }}
}
