// OpenAI's SDK for Node, with nothing changed but the base URL: plain, streamed, and a tool loop.
import OpenAI from "openai";

const [baseURL, question, tools] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey: "provider-key", maxRetries: 0 });
const asked = { model: "m", max_tokens: 24, messages: [{ role: "user", content: question }] };

const { data: plain, response } = await client.chat.completions.create(asked).withResponse();
let streamed = "";
for await (const chunk of await client.chat.completions.create({ ...asked, stream: true })) {
  streamed += chunk.choices[0]?.delta.content ?? "";
}
const called = [];
const runner = client.chat.completions.runTools({
  ...asked,
  stream: true,
  tools: JSON.parse(tools).map(({ function: own }) => ({
    type: "function",
    function: { ...own, function: () => (called.push(own.name), "done") },
  })),
}, { maxChatCompletions: 4 });
console.log(JSON.stringify({
  status: response.headers.get("x-shotpick-status"),
  plain: plain.choices[0].message.content,
  streamed,
  last: await runner.finalContent(),
  called,
}));
