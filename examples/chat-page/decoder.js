// Greedy decoding with a fixed cache. Each buffer is both a `past` and its `present`, so a run writes only the rows of
// its new tokens, in place on the GPU. Going back to an earlier position takes no work: later rows are overwritten.

/** @import { Model, Tensor } from "../../js/src/api.js" */

export class Decoder {
  /** The tokens whose rows are in the cache. @type {number[]} */
  cached = [];
  /** @type {Record<string, Tensor<GPUBuffer>>} */
  pasts = {};
  /** @type {Record<string, GPUBuffer>} */
  presents = {};
  /** The cache is lost with the device. */
  isLost = false;

  /** @param {Model<any, any>} model from ONNX Runtime GenAI's builder, with the logits of the last token only */
  constructor(model) {
    const device = /** @type {GPUDevice} */ (model.device);
    const caches = model.inputs.filter(({ name }) => name.startsWith("past_key_values."));
    const [, length] = model.inputs[0].dims;
    if (!caches[0]?.dims.every(Number.isInteger) || typeof length !== "object" || length.min !== 1) {
      throw new Error("the export needs one past_sequence_length, and a range of sequence_length that starts at 1");
    }
    for (const { name, dims } of /** @type {{name: string, dims: readonly number[]}[]} */ (caches)) {
      const size = dims.reduce((bytes, count) => bytes * count, Uint16Array.BYTES_PER_ELEMENT);
      const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
      this.pasts[name] = { data: device.createBuffer({ size, usage }), dims };
      this.presents[name.replace("past_key_values.", "present.")] = this.pasts[name].data;
    }
    this.model = model;
    this.capacity = Number(caches[0].dims[2]);
    this.chunk = length.max;
    device.lost.then(() => {
      this.isLost = true;
    });
  }

  /**
   * Yields the tokens that follow `prompt`, until `signal` aborts or the cache is full.
   * @param {number[]} prompt
   * @param {AbortSignal} signal
   */
  async *generate(prompt, signal) {
    const tokens = [...prompt];
    // The last token always runs, for its logits.
    let shared = 0;
    while (shared < tokens.length - 1 && this.cached[shared] === tokens[shared]) shared++;
    this.cached.length = shared;
    while (tokens.length <= this.capacity && !signal.aborted) {
      const next = await this.step(tokens.slice(this.cached.length, this.cached.length + this.chunk));
      if (this.cached.length < tokens.length || signal.aborted) continue;
      tokens.push(next);
      yield next;
    }
  }

  /** @param {number[]} tokens */
  async step(tokens) {
    // The model counts the mask's ones to find where the new rows go.
    const mask = new BigInt64Array(this.capacity).fill(1n, 0, this.cached.length + tokens.length);
    const inputs = {
      input_ids: { data: BigInt64Array.from(tokens, BigInt), dims: [1, tokens.length] },
      attention_mask: { data: mask, dims: [1, this.capacity] },
      ...this.pasts,
    };
    const { logits } = /** @type {any} */ (await this.model.run(inputs, { into: this.presents }));
    this.cached.push(...tokens);
    return likeliest(logits.data);
  }
}

/**
 * Not every browser has Float16Array, but the bits of floats are in order too, once the sign is applied.
 * @param {ArrayBufferView} logits in float16
 */
function likeliest({ buffer, byteOffset, byteLength }) {
  const bits = new Uint16Array(buffer, byteOffset, byteLength / 2);
  let [best, highest] = [0, Number.NEGATIVE_INFINITY];
  for (let token = 0; token < bits.length; token++) {
    const size = bits[token] & 0x7fff;
    if (size > 0x7c00) throw new Error("the logits are not numbers");
    const rank = bits[token] >> 15 ? -size : size;
    if (rank > highest) [best, highest] = [token, rank];
  }
  return best;
}
