// Runs an agent with the Vercel AI SDK, and prints its conversation in the SDK's two forms.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, readUIMessageStream, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [url, question] = process.argv.slice(2);
const messages = [{ role: "user", content: question }];
const settings = {
  model: createOpenAICompatible({ name: "mock", baseURL: url })("m"),
  messages,
  stopWhen: stepCountIs(5),
  tools: {
    find_order: tool({ inputSchema: z.object({ ref: z.string() }), execute: () => "done" }),
    refund: tool({ inputSchema: z.object({ to: z.string(), amount: z.number() }), execute: () => "done" }),
  },
};
const written = async (result) => [...messages, ...(await result.responseMessages ?? (await result.response).messages)];

let shown;
for await (shown of readUIMessageStream({ stream: streamText(settings).toUIMessageStream() }));
console.log(JSON.stringify({
  whole: await written(await generateText(settings)),
  streamed: await written(streamText(settings)),
  shown: [{ role: "user", parts: [{ type: "text", text: question }] }, shown],
}));
