// Replaying one plan. A new shape costs one write of the uniform, and bind groups only if a buffer has grown.

import { roundUp } from "./webgpu-memory.js";

/** @import { WebGpuPlan } from "./plan.js" */
/** @import { Memory } from "./webgpu-memory.js" */

const UNIFORM_ALIGNMENT = 256;
const WORKGROUPS_PER_DIMENSION = 65535;

export class Replay {
  /** @type {(number | bigint)[]} */
  values = [];
  /** @type {GPUBuffer[]} */
  buffers = [];
  /** @type {GPUBindGroup[]} */
  groups = [];

  /**
   * @param {WebGpuPlan} plan
   * @param {{pipeline: GPUComputePipeline, layout: GPUBindGroupLayout}[]} pipelines
   * @param {GPUBuffer[]} weights
   * @param {Memory} memory
   */
  constructor(plan, pipelines, weights, memory) {
    this.plan = plan;
    this.pipelines = pipelines;
    this.weights = weights;
    this.memory = memory;
    let end = 0;
    // Each dispatch reads its sizes from its own block of one uniform buffer.
    this.blocks = plan.dispatches.map(([, , steps]) => {
      const block = { offset: end, size: roundUp(4 * steps.length, UNIFORM_ALIGNMENT) };
      end += block.size;
      return block;
    });
    this.uniform = memory.own(end, GPUBufferUsage.UNIFORM);
  }

  /** @param {number} step */
  size(step) {
    return Number(this.values[step]);
  }

  /** @param {(number | bigint)[]} values */
  resize(values) {
    const { plan, memory } = this;
    this.values = values;
    const words = new Uint32Array(this.uniform.size / 4);
    for (const [number, [, , steps]] of plan.dispatches.entries()) {
      const sizes = steps.map((step) => Number(BigInt.asUintN(32, BigInt(values[step]))));
      words.set(sizes, this.blocks[number].offset / 4);
    }
    memory.device.queue.writeBuffer(this.uniform, 0, words);
    const buffers = plan.buffers.map(([kind, index, step]) =>
      kind === "weight" ? this.weights[plan.weights[index]] : memory.pooled(kind + index, this.size(step)),
    );
    if (buffers.some((buffer, number) => buffer !== this.buffers[number])) {
      this.buffers = buffers;
      this.groups = plan.dispatches.map((_, number) => this.bindGroup(number));
    }
  }

  /** @param {number} number */
  bindGroup(number) {
    const [shader, buffers, steps] = this.plan.dispatches[number];
    const uniform = steps.length ? [{ buffer: this.uniform, ...this.blocks[number] }] : [];
    const resources = [...uniform, ...buffers.map((buffer) => ({ buffer: this.buffers[buffer] }))];
    return this.memory.device.createBindGroup({
      layout: this.pipelines[shader].layout,
      entries: resources.map((resource, binding) => ({ binding, resource })),
    });
  }

  /** @param {GPUCommandEncoder} encoder */
  encode(encoder) {
    const pass = encoder.beginComputePass();
    for (const [number, [shader, , , step]] of this.plan.dispatches.entries()) {
      const workgroups = this.size(step);
      if (workgroups <= 0) continue;
      // Shaders number the workgroups row by row, and ignore the surplus.
      const rows = Math.ceil(workgroups / WORKGROUPS_PER_DIMENSION);
      pass.setPipeline(this.pipelines[shader].pipeline);
      pass.setBindGroup(0, this.groups[number]);
      pass.dispatchWorkgroups(Math.ceil(workgroups / rows), rows);
    }
    pass.end();
  }
}
