require("./no-such-kernel.js");

test("lost", () => {});
