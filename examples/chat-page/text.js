// From messages to tokens and back, with the checkpoint's own tokenizer and chat template.

/** @typedef {{role: "user" | "assistant", content: string}} Message */

const LIBRARIES = ["tokenizers/dist/tokenizers.min.mjs", "jinja/dist/index.js"];

/** @param {string} url */
async function fetchText(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} is missing. README.md says how to make it.`);
  return response.text();
}

/** @param {string} folder with tokenizer.json, tokenizer_config.json and chat_template.jinja */
export async function loadText(folder) {
  const [[{ Tokenizer }, { Template }], vocabulary, config, source] = await Promise.all([
    Promise.all(LIBRARIES.map((path) => import(`./node_modules/@huggingface/${path}`))).catch(() => {
      throw new Error("the tokenizer's libraries are missing. Run npm install in the page's folder.");
    }),
    fetchText(`${folder}/tokenizer.json`).then(JSON.parse),
    fetchText(`${folder}/tokenizer_config.json`).then(JSON.parse),
    fetchText(`${folder}/chat_template.jinja`),
  ]);
  const tokenizer = new Tokenizer(vocabulary, config);
  const template = new Template(source);
  /** @type {{content: string}[]} */
  const marks = vocabulary.added_tokens;

  /**
   * A zero-width space keeps a typed `<|im_end|>` from ending the turn.
   * @param {string} text
   */
  const plain = (text) =>
    marks.reduce((rest, { content }) => rest.replaceAll(content, `${content[0]}\u200b${content.slice(1)}`), text);

  return {
    /** The token that ends a reply. @type {number} */
    end: tokenizer.token_to_id(config.eos_token),
    /**
     * @param {Message[]} conversation
     * @returns {number[]}
     */
    prompt(conversation) {
      const messages = conversation.map(({ role, content }) => ({ role, content: plain(content) }));
      const text = template.render({ messages, add_generation_prompt: true });
      return tokenizer.encode(text, { add_special_tokens: false }).ids;
    },
    /**
     * A character whose bytes are still on their way is left out.
     * @param {number[]} tokens
     * @returns {string}
     */
    decode: (tokens) => tokenizer.decode(tokens, { skip_special_tokens: true }).replace(/\ufffd+$/, ""),
  };
}
