// An example client of `eduplanner serve`.
// npm install @openfeature/server-sdk @openfeature/ofrep-provider
// node tutor.mjs URL STUDENT FIRST.json    (the initial observation: every feature by name)
import { readFileSync } from "node:fs";
import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";

const [url, student, file] = process.argv.slice(2);
await OpenFeature.setProviderAndWait(new OFREPProvider({ baseUrl: url }));

// Replace with your tutor: present one problem and return the next observation; score the post-test.
const presentProblem = async (action, observation) => observation;
const scorePosttest = async () => 0.25;

async function postJson(route, body) {
  const response = await fetch(`${url}/v1/${route}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ student, ...body }),
  });
  if (!response.ok) throw new Error(await response.text()); // Calls are idempotent: safe to retry.
  return response.json();
}

let observation = JSON.parse(readFileSync(file, "utf8"));
const context = { targetingKey: student, ...observation };
const policy = await OpenFeature.getClient().getStringValue("pedagogical-policy", "expert", context);

for (let step = 0; step < 12; step++) {
  const { action } = await postJson("actions", { step, observation, applied_policy: policy });
  observation = await presentProblem(action, observation);
}
await postJson("outcomes", { reward: await scorePosttest() });
console.log(`${student} was taught by ${policy}`);
