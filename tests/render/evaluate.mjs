// Evaluates {expression, context} lines with GitHub's own evaluator, and answers each with a line of JSON.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const { Evaluator, Lexer, Parser, data } = await import(pathToFileURL(process.argv[2]));
const constant = (name, value) => ({ name, minArgs: 0, maxArgs: 0, call: () => new data.BooleanData(value) });
const statuses = [constant("always", true), constant("cancelled", false)];

for await (const line of createInterface({ input: process.stdin })) {
  const { expression, context } = JSON.parse(line);
  const tree = new Parser(new Lexer(expression).lex().tokens, Object.keys(context), statuses).parse();
  const contexts = JSON.parse(JSON.stringify(context), data.reviver);
  const result = new Evaluator(tree, contexts, new Map(statuses.map((one) => [one.name, one]))).evaluate();
  console.log(JSON.stringify({ value: result, text: result.coerceString() }, data.replacer));
}
