import react from "@vitejs/plugin-react";
import { defineConfig } from "vitest/config";

export default defineConfig({
  plugins: [react()],
  // Relative URLs let the page work behind any prefix.
  base: "./",
  build: {
    outDir: "static/dist",
    // The Content-Security-Policy refuses data: URLs.
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 700,
    reportCompressedSize: false,
    license: { fileName: "assets/licenses.txt" },
  },
  server: {
    // The dashboard wants a request's Host to match its Origin.
    proxy: { "/api": { target: "http://127.0.0.1:8600", changeOrigin: false } },
  },
  test: {
    projects: [
      { test: { name: "unit", include: ["src/**/*.test.ts"], testTimeout: 240_000 } },
      ...["local", "cluster", "benchmarks"].map((name) => ({
        test: {
          name,
          include: [`browser/${name}.test.ts`],
          // Only benchmarks judge speed.
          testTimeout: 240_000,
          hookTimeout: 240_000,
          expect: { poll: { timeout: 120_000, interval: 200 } },
        },
      })),
    ],
  },
});
