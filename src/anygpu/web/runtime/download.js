/** @import { LoadOptions } from "./api.js" */
/** @import { Download, Shard } from "./plan.js" */

/**
 * @param {URL} url
 * @param {RequestInit} [options]
 */
export async function fetchOk(url, options) {
  const response = await fetch(url, options).catch((cause) => {
    throw new Error(`cannot fetch ${url}: ${cause}`, { cause });
  });
  if (!response.ok) throw new Error(`cannot fetch ${url}: HTTP status ${response.status}`);
  return response;
}

/**
 * @param {URL} folder
 * @param {Shard[]} shards
 * @param {Set<number>} weights
 * @param {Parameters<Download>[1]} write
 * @param {LoadOptions["onProgress"]} onProgress
 */
export async function download(folder, shards, weights, write, onProgress) {
  const needed = shards.filter(({ pieces }) => pieces.some(([weight]) => weights.has(weight)));
  const total = needed.reduce((sum, { bytes }) => sum + bytes, 0);
  const failure = new AbortController();
  let loaded = 0;

  /** @param {Shard} shard */
  async function fetchShard({ file, bytes, pieces }) {
    const url = new URL(file, folder);
    const reader = (await fetchOk(url, { signal: failure.signal })).body?.getReader();
    const data = new Uint8Array(bytes);
    let filled = 0;
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      filled += chunk.value.length;
      if (filled > bytes) break;
      data.set(chunk.value, filled - chunk.value.length);
      loaded += chunk.value.length;
      onProgress?.({ loaded, total });
    }
    if (filled !== bytes) throw new Error(`${url} does not have the ${bytes} bytes that the plan expects`);
    let start = 0;
    for (const [weight, offset, length] of pieces) {
      write(weight, offset, data.subarray(start, start + length));
      start += length;
    }
  }

  onProgress?.({ loaded, total });
  try {
    await Promise.all(needed.map(fetchShard));
  } catch (error) {
    failure.abort();
    throw error;
  }
}
