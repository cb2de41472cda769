// Replaying one plan. New sizes cost one write of the uniform, and a run with the buffers and grids of a recent one
// finds its commands already encoded.

import { evaluate } from "./formulas.js";
import { COPY_DST, padded, roundUp, UNIFORM } from "./webgpu-memory.js";

/** @import { Executable, Symbols, Value } from "./backend.js" */
/** @import { WebGpuPlan } from "./plan.js" */
/** @import { WebGpuBackend } from "./webgpu.js" */
/** @typedef {{pipeline: GPUComputePipeline, layout: GPUBindGroupLayout}} Pipeline */
/** @typedef {{buffers: GPUBuffer[], groups: GPUBindGroup[], grids?: number[], encoded?: GPUCommandBuffer[]}} Recording */

const UNIFORM_ALIGNMENT = 256;
const WORKGROUPS_PER_DIMENSION = 65535;
// Command buffers start short, so that the GPU works while the rest is encoded and submitted.
const FIRST_BATCH = 12;
const BATCH_GROWTH = 3;
// A growing cache cycles through two or three buffers for each output.
const KEPT_RECORDINGS = 6;

/** @implements {Executable} */
export class Replay {
  /** @type {string | undefined} */
  key;
  /** @type {number[]} */
  sizes = [];
  /** @type {number[]} */
  grids = [];
  /** The latest first. @type {Recording[]} */
  recordings = [];

  /**
   * @param {WebGpuPlan} plan
   * @param {Pipeline[]} pipelines
   * @param {number} bindingBytes
   * @param {WebGpuBackend} backend
   */
  constructor(plan, pipelines, bindingBytes, backend) {
    this.plan = plan;
    this.pipelines = pipelines;
    this.bindingBytes = bindingBytes;
    this.backend = backend;
    this.status = plan.buffers.findIndex(([kind]) => kind === "status");
    let end = 0;
    // Each dispatch reads its sizes from its own block of one uniform buffer.
    this.blocks = plan.dispatches.map(([, , steps]) => {
      const block = { offset: end, size: roundUp(4 * steps.length, UNIFORM_ALIGNMENT) };
      end += block.size;
      return block;
    });
    this.words = new Uint32Array(end / 4);
    this.uniform = backend.memory.own(end, UNIFORM | COPY_DST);
  }

  /** @type {Executable["run"]} */
  run(key, symbols, slots, exact) {
    const { plan, backend } = this;
    const { memory } = backend;
    if (key !== this.key) this.resize(key, symbols);
    const { sizes } = this;
    /** @type {Value[]} */
    const results = [];
    try {
      /** @type {Map<number, GPUBuffer>} */
      const overwritten = new Map();
      for (const [number, [type, steps, slot]] of plan.outputs.entries()) {
        const dims = steps.map((step) => sizes[step]);
        const bytes = sizes[plan.buffers[number][2]];
        if (typeof slot === "number") {
          const { buffer } = backend.isWritable(slots[slot]) ? slots[slot] : {};
          results.push({ ...(buffer ? { buffer } : backend.copied(slots[slot], `output ${number}`)), type, dims });
          overwritten.set(slot, /** @type {GPUBuffer} */ (results[number].buffer));
        } else if (exact[number] && bytes === padded(bytes)) {
          results.push({ type, dims, buffer: memory.own(bytes), role: "exact" });
        } else {
          results.push({ type, dims, buffer: memory.borrow(`output ${number}`, bytes), role: `output ${number}` });
        }
      }
      const buffers = plan.buffers.map(([kind, index, step], number) => {
        if (kind === "weight") return backend.weights[plan.weights[index]];
        if (kind === "scratch") return memory.scratch(index, sizes[step]);
        if (kind === "input") return overwritten.get(index) ?? backend.bindable(slots[index], `input ${index}`);
        return kind === "status" ? backend.doubt(plan.checks) : /** @type {GPUBuffer} */ (results[number].buffer);
      });
      const recording = this.recordingFor(buffers);
      const isSteady = recording.grids === this.grids;
      for (const commands of (isSteady && recording.encoded) || this.encode(recording)) {
        backend.device.queue.submit([commands]);
      }
      recording.encoded = undefined;
      recording.grids = this.grids;
      if (isSteady) backend.steady.add(this);
      return results;
    } catch (error) {
      for (const result of results) backend.release(result);
      throw error;
    }
  }

  /** For the next run, while the device works on this one. */
  encodeAhead() {
    const [recording] = this.recordings;
    if (this.backend.areAlive(recording.buffers)) recording.encoded = [...this.encode(recording)];
  }

  /**
   * @param {string} key
   * @param {Symbols} symbols
   */
  resize(key, symbols) {
    const { plan, words } = this;
    const values = evaluate(plan.formulas, symbols);
    const sizes = values.map(Number);
    for (const [number, [, , steps]] of plan.dispatches.entries()) {
      let place = this.blocks[number].offset / 4;
      for (const step of steps) {
        words[place++] = Number.isSafeInteger(sizes[step])
          ? sizes[step]
          : Number(BigInt.asUintN(32, BigInt(values[step])));
      }
    }
    if (words.length) this.backend.device.queue.writeBuffer(this.uniform, 0, words);
    const grids = plan.dispatches.map(([, , , step]) => sizes[step]);
    if (grids.some((grid, number) => grid !== this.grids[number])) this.grids = grids;
    this.sizes = sizes;
    this.key = key;
  }

  /** @param {GPUBuffer[]} buffers */
  recordingFor(buffers) {
    const { recordings } = this;
    const place = recordings.findIndex((each) => each.buffers.every((buffer, number) => buffer === buffers[number]));
    const [last] = recordings;
    const [recording] =
      place >= 0
        ? recordings.splice(place, 1)
        : [
            {
              buffers,
              groups: this.plan.dispatches.map(([, own], number) =>
                last && own.every((n) => last.buffers[n] === buffers[n])
                  ? last.groups[number]
                  : this.bindGroup(number, buffers),
              ),
            },
          ];
    recordings.unshift(recording);
    recordings.splice(KEPT_RECORDINGS);
    return recordings[0];
  }

  /**
   * @param {number} number
   * @param {GPUBuffer[]} buffers
   */
  bindGroup(number, buffers) {
    const [shader, own, steps, , offsets] = this.plan.dispatches[number];
    const uniform = steps.length ? [{ buffer: this.uniform, ...this.blocks[number] }] : [];
    const ranges = own.map((n, binding) => {
      const offset = offsets?.[binding] ?? 0;
      return { buffer: buffers[n], offset, size: Math.min(buffers[n].size - offset, this.bindingBytes) };
    });
    return this.backend.device.createBindGroup({
      layout: this.pipelines[shader].layout,
      entries: [...uniform, ...ranges].map((resource, binding) => ({ binding, resource })),
    });
  }

  /**
   * Yields the run's command buffers, each as soon as it is complete.
   * @param {Recording} recording
   */
  *encode({ buffers, groups }) {
    const { dispatches, capacities, splitting } = this.plan;
    let [number, row, end, size] = [0, 0, 0, FIRST_BATCH];
    do {
      const encoder = this.backend.device.createCommandEncoder();
      if (!end && this.status >= 0) encoder.clearBuffer(buffers[this.status], 0, 4);
      const pass = encoder.beginComputePass();
      if (number === end) {
        end = end + 2 * size > dispatches.length ? dispatches.length : end + size;
        size *= BATCH_GROWTH;
      }
      for (let load = 0; number < end; ) {
        const workgroups = this.grids[number];
        const capacity = this.sizes[capacities?.[number] ?? -1] ?? Infinity;
        const splits = splitting?.includes(number);
        // Shaders number the workgroups row by row, and ignore the surplus.
        const rows = Math.ceil(workgroups / Math.min(splits ? capacity : Infinity, WORKGROUPS_PER_DIMENSION));
        if (rows > 0) {
          const share = workgroups / capacity / (splits ? rows : 1);
          if (load && load + share > 1) break;
          load += share;
          row = splits ? row + 1 : rows;
          pass.setPipeline(this.pipelines[dispatches[number][0]].pipeline);
          pass.setBindGroup(0, groups[number]);
          pass.dispatchWorkgroups(Math.ceil(workgroups / rows), row);
        }
        if (row >= rows) [number, row] = [number + 1, 0];
      }
      pass.end();
      yield encoder.finish();
    } while (number < dispatches.length);
  }
}
