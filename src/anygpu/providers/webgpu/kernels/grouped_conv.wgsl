{# Depthwise and narrow grouped convolution. A thread computes four channels of SPAN neighbouring pixels in a row,
   and loads each input column once for all the pixels and taps that use it. The operands are views in which every
   output channel has its own input channels, so one vec4 multiply serves any groups and multiplier.

      x0  x1  x2  x3  x4  x5      one row of the input, at the OFFSETS that some tap reads
      w0  w1  w2               -> sum0
          w0  w1  w2           -> sum1      Here SPAN is 4, with three taps in a row and a stride of 1.
              w0  w1  w2       -> sum2
                  w0  w1  w2   -> sum3

   Where a group has GROUP_QUADS whole quads of filters, a thread's four channels share their input channels. An x is
   then four of those, and meets four w.
#}
{% from "common.wgsl" import entry with context %}
{% set STEP = 4 if GROUP_QUADS else 1 %}

{% macro add_row_of_taps() %}
  {% set channels = "quad / " ~ GROUP_QUADS ~ "u, depth" if GROUP_QUADS else "depth, quad" %}
      let source_row = row * {{ STRIDES[0] }}u + tap_row * {{ DILATIONS[0] }}u;
  {% for offset in OFFSETS %}
      let x{{ offset }} = load_x(image, source_row, first_column * {{ STRIDES[1] }}u + {{ offset }}u, {{ channels }});
  {% endfor %}
  {% for tap in range(KERNEL[1]) %}
    {% for lane in range(STEP) %}
      let w{{ tap }}_{{ lane }} = load_w(tap_row, {{ tap }}u, {{ STEP }}u * depth + {{ lane }}u, quad);
      {% for pixel in range(SPAN) %}
        {% set offset = pixel * STRIDES[1] + tap * DILATIONS[1] %}
      sum{{ pixel }} += w{{ tap }}_{{ lane }} * x{{ offset }}{{ "." ~ "xyzw"[lane] if GROUP_QUADS }};
      {% endfor %}
    {% endfor %}
  {% endfor %}
{% endmacro %}

{{ entry(THREADS) }}
  let place = group * {{ THREADS }}u + thread;
  if place >= {{ count }} { return; }
  let quad = place % {{ quads }};
  let first_column = place / {{ quads }} % {{ spans }} * {{ SPAN }}u;
  let row = place / {{ quads }} / {{ spans }} % {{ rows }};
  let image = place / {{ quads }} / {{ spans }} / {{ rows }};
{% for pixel in range(SPAN) %}
  var sum{{ pixel }} = vec4<f32>();
{% endfor %}

  for (var depth = 0u; depth < {{ DEPTH // STEP }}u; depth++) {
{% if UNROLL_ROWS %}
  {% for tap_row in range(KERNEL[0]) %}
    {
      let tap_row = {{ tap_row }}u;
      {{ add_row_of_taps() }}
    }
  {% endfor %}
{% else %}
    for (var tap_row = 0u; tap_row < {{ KERNEL[0] }}u; tap_row++) {
      {{ add_row_of_taps() }}
    }
{% endif %}
  }

{% for pixel in range(SPAN) %}
  store(image, row, first_column + {{ pixel }}u, quad, sum{{ pixel }});
{% endfor %}
  {{ check_loops() }}
}
