// A model's buffers, shared by all its plans.

/**
 * @param {number} size
 * @param {number} multiple
 */
export function roundUp(size, multiple) {
  return Math.ceil(size / multiple) * multiple;
}

export class Memory {
  /** @type {Set<GPUBuffer>} */
  owned = new Set();
  /** @type {Map<string, GPUBuffer>} */
  pool = new Map();

  /** @param {GPUDevice} device */
  constructor(device) {
    this.device = device;
  }

  /** @param {number} bytes */
  own(bytes, usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC) {
    const size = roundUp(Math.max(bytes, 1), 16); // kernels read and write whole vec4s
    const buffer = this.device.createBuffer({ size, usage: usage | GPUBufferUsage.COPY_DST });
    this.owned.add(buffer);
    return buffer;
  }

  /**
   * The buffer for one role in any plan. It grows by doubling, so bind groups seldom have to be remade.
   * @param {string} role
   * @param {number} bytes
   */
  pooled(role, bytes) {
    const old = this.pool.get(role);
    if (old && old.size >= bytes) return old;
    const { maxStorageBufferBindingSize, maxBufferSize } = this.device.limits;
    const buffer = this.own(
      Math.max(bytes, Math.min(2 * (old?.size ?? 0), maxStorageBufferBindingSize, maxBufferSize)),
    );
    this.pool.set(role, buffer);
    if (old) {
      old.destroy();
      this.owned.delete(old);
    }
    return buffer;
  }

  destroy() {
    for (const buffer of this.owned) buffer.destroy();
  }
}
