// The TypeScript SDK's side of bench_sandboxes.py: does each deed that it reads, and prints the time.
import { createInterface } from "node:readline";

const [sdk, vmctl] = process.argv.slice(2);
const { Client } = await import(sdk);
const client = await Client.connect({ command: [vmctl] });
const boxes = [];
const deeds = {
  create: async () => boxes.push(await client.sandbox()),
  exec: async (index) => {
    if ((await boxes.at(index).exec(["true"])).status !== 0) throw new Error("true failed");
  },
  remove: () => boxes.pop().stop(),
};
for await (const line of createInterface({ input: process.stdin })) {
  const [deed, index] = line.split(" ");
  const start = performance.now();
  await deeds[deed](Number(index));
  console.log((performance.now() - start) / 1000);
}
await client.close();
