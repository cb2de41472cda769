/** Elements lie in row-major order. */
export interface Tensor<Data> {
  data: Data;
  dims: readonly number[];
}

export interface LoadOptions {
  /** Called as the weights arrive, with numbers of bytes. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
  /** A GPUDevice, or an MLContext for a WebNN export. Without one, the model makes its own. */
  device?: object;
}

/** `Inputs` and `Outputs` give each name's typed array. */
export interface Model<Inputs, Outputs> {
  /**
   * On WebGPU an input may be a GPUBuffer with COPY_SRC usage, and each output that `onDevice` names comes as a new
   * GPUBuffer, which is the caller's to destroy.
   */
  run<OnDevice extends keyof Outputs = never>(
    inputs: { [Name in keyof Inputs]: Tensor<Inputs[Name] | GPUBuffer> },
    options?: { onDevice?: readonly OnDevice[] },
  ): Promise<{ [Name in keyof Outputs]: Tensor<Name extends OnDevice ? GPUBuffer : Outputs[Name]> }>;
  /** Frees the model's memory. A device that was passed to `load` stays usable. */
  dispose(): void;
}
