{% from "common.wgsl" import entry with context %}
{{ entry(THREADS) }}
  let place = group * {{ THREADS }}u + thread;
  if place < {{ count }} { {{ store }}(place, element(place)); }
}
