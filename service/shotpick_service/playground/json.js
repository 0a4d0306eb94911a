// JSON that keeps users' numbers as they were written, such as 1234567890123456818 and 20.0.
const USERS = new Set(["input", "output", "metadata", "history", "steps", "suggested", "messages", "tools", "system", "answer", "correction", "predicted", "labels", "sample_output"]);

/** A number that JavaScript would round or respell becomes a value that is written back unchanged. */
export const parseExact = (source) => JSON.parse(source, (_, value, context) =>
  typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value);

/** Parse an answer. The server's own numbers stay plain ones. */
export function parseAnswer(source) {
  const plain = (value) => {
    if (JSON.isRawJSON?.(value)) return Number(value.rawJSON);
    if (Array.isArray(value)) return value.map(plain);
    if (value === null || typeof value !== "object") return value;
    const users = (name) => USERS.has(name) && !("knn" in value); // An explanation's steps are the server's own.
    return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, users(name) ? inner : plain(inner)]));
  };
  return plain(parseExact(source));
}

export function parseObject(typed, what) {
  try {
    const found = parseExact(typed.trim() || "{}");
    if (found && Object.getPrototypeOf(found) === Object.prototype) return found;
  } catch { /* It is explained below. */ }
  throw new Error(`${what} must be a JSON object, such as {"key": "value"}.`);
}
