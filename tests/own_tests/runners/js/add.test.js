test("works", () => console.log("\x1b[32mok\x1b[0m \0"));
test("known", () => expect("\x1b[31m1").toBe("2"));
test.skip("later", () => {});
