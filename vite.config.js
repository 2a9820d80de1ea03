import { defineConfig } from "vite";

export default defineConfig({
  base: "/static/",
  publicDir: "static/src/public",
  build: {
    outDir: "static/dist",
    modulePreload: false,
    license: { fileName: "licenses.md" },
    rolldownOptions: {
      input: "static/src/main.tsx",
      output: { entryFileNames: "main.js", assetFileNames: "[name][extname]" },
    },
  },
});
