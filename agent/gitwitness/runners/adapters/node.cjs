// Preloaded through NODE_OPTIONS. It labels each child process with the node:test, jest or vitest test
// whose asynchronous context started it, so concurrent tests and late timers keep their own names.
"use strict";
const { AsyncLocalStorage, AsyncResource } = require("async_hooks");
const childProcess = require("child_process");
const Module = require("module");

const running = new AsyncLocalStorage();
let active = false;

function labelOf(source, file, names) {
  return { GITWITNESS_TEST: `${file}::${names.join(" > ")}`.replace(/\0/g, ""), GITWITNESS_LABEL_SOURCE: source };
}

// The names from the outermost suite down. The root, which `parent` leads to last, has none.
function namesOf(node, parent) {
  return node && parent(node) ? [...namesOf(parent(node), parent), node.name] : [];
}

// A proxy keeps the function's length and kind, by which runners decide how to call it.
function labelled(fn, label) {
  return new Proxy(fn, { apply: (target, self, args) => within(label(), () => Reflect.apply(target, self, args)) });
}

function within(label, work) {
  if (!active) labelChildren();
  return running.run(label, work);
}

function labelChildren() {
  active = true;
  const spawn = childProcess.ChildProcess.prototype.spawn;
  childProcess.ChildProcess.prototype.spawn = function (options) {
    const label = running.getStore();
    if (label && options && Array.isArray(options.envPairs)) {
      const others = options.envPairs.filter((pair) => !(pair.split("=", 1)[0] in label));
      options.envPairs = [...others, ...Object.entries(label).map(([name, value]) => `${name}=${value}`)];
    }
    return spawn.apply(this, arguments);
  };
}

// Wrapped at once: a test file may take these from the module before any test runs.
for (const name of ["spawnSync", "execSync", "execFileSync"]) {
  childProcess[name] = new Proxy(childProcess[name], {
    apply(target, self, args) {
      const label = running.getStore();
      if (label) {
        const at = name !== "execSync" && (Array.isArray(args[1]) || (args[1] == null && args.length > 2)) ? 2 : 1;
        if (args[at] === undefined || (args[at] && typeof args[at] === "object")) {
          const env = {};
          const given = (args[at] && args[at].env) || process.env;
          for (const key in given) env[key] = given[key]; // as Node does, inherited keys too
          args[at] = { ...args[at], env: { ...env, ...label } };
        }
      }
      return Reflect.apply(target, self, args);
    },
  });
}

// node:test runs each test, suite and hook as an asynchronous resource.
const runInAsyncScope = AsyncResource.prototype.runInAsyncScope;
AsyncResource.prototype.runInAsyncScope = function (fn, ...rest) {
  const kind = this.constructor.name;
  if (!/^(Test|Suite|TestHook)$/.test(kind) || typeof fn !== "function" || !("subtests" in this)) {
    return runInAsyncScope.call(this, fn, ...rest);
  }
  const isTest = kind === "Test" && this.parent;
  const label = isTest ? labelOf("node:test", process.argv[1], namesOf(this, (test) => test.parent)) : undefined;
  return runInAsyncScope.call(this, labelled(fn, () => label), ...rest);
};

// jest tells its environment of each step, and shows it the tree of tests.
function hookJest(runner) {
  return function (globalConfig, config, environment, runtime, file) {
    const own = environment.handleTestEvent;
    const labelFor = (test) => labelOf("jest", file, namesOf(test, (node) => node.parent));
    let concurrent = false;
    const wrapTests = (block, state) => {
      // With concurrent tests, jest's own idea of the running test is not to be trusted.
      const current = () => (!concurrent && state.currentlyRunningTest ? labelFor(state.currentlyRunningTest) : undefined);
      for (const hook of block.hooks) if (hook.type.endsWith("Each")) hook.fn = labelled(hook.fn, current);
      for (const child of block.children) {
        if (child.type === "describeBlock") wrapTests(child, state);
        else if (typeof child.fn === "function") child.fn = labelled(child.fn, () => labelFor(child));
        concurrent = concurrent || Boolean(child.concurrent);
      }
    };
    environment.handleTestEvent = function (event, state) {
      if (event.name === "run_start") wrapTests(state.rootDescribeBlock, state);
      return own ? own.call(this, event, state) : undefined;
    };
    return runner.apply(this, arguments);
  };
}

const load = Module.prototype.load;
Module.prototype.load = function (file) {
  const result = load.apply(this, arguments);
  if (/jest-circus[\\/](build[\\/])?runner\.js$/.test(file)) {
    const runner = this.exports.default || this.exports;
    if (typeof runner === "function") this.exports = hookJest(runner);
  }
  return result;
};

// vitest has no hook that works without a config. Its workers file each test's function in a WeakMap.
if (process.env.VITEST) {
  const set = WeakMap.prototype.set;
  WeakMap.prototype.set = function (task, fn) {
    if (typeof fn !== "function" || !globalThis.__vitest_worker__ || !task || task.type !== "test") {
      return set.call(this, task, fn);
    }
    const parent = (node) => (node.filepath ? undefined : node.suite || node.file);
    return set.call(this, task, labelled(fn, () => labelOf("vitest", task.file.filepath, namesOf(task, parent))));
  };
}
