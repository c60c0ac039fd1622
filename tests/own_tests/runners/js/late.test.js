test("leaves a rejection", async () => {
  Promise.reject(new Error("the device was lost"));
  await new Promise((resolve) => setTimeout(resolve, 50));
});
