// Worker threads with shared memory, child processes with a message channel, and HTTP.
const { execSync, fork } = require("child_process");
const { once } = require("events");
const http = require("http");
const { Worker, isMainThread, workerData } = require("worker_threads");

async function main() {
  const counter = new Int32Array(new SharedArrayBuffer(4));
  const workers = [1, 2, 3].map(() => new Worker(__filename, { workerData: counter }));
  await Promise.all(workers.map((worker) => once(worker, "exit")));
  console.log(counter[0], execSync("echo child | rev").toString());

  const child = fork(__filename);
  child.send(21);
  console.log((await once(child, "message"))[0]);
  child.kill();
  console.log(await once(child, "exit"));

  const server = http.createServer((request, response) => response.end(request.url));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}/served`;
  const [response] = await once(http.get(url, { agent: false }), "response");
  console.log((await once(response, "data")).toString());
  server.close();
}

if (!isMainThread) {
  for (let i = 0; i < 100000; i++) Atomics.add(workerData, 0, 1);
} else if (process.send) {
  process.on("message", (number) => process.send(number * 2));
} else {
  main();
}
