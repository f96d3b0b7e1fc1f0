import { QueryClientProvider } from "@tanstack/react-query";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { createHashRouter } from "react-router";
import { RouterProvider } from "react-router/dom";
import { queryClient } from "./api/queries";
import { takeTokenFromAddress } from "./api/token";
import { startTheme } from "./lib/theme";
import { routes } from "./shell/routes";
import "./styles/index.css";

startTheme();
takeTokenFromAddress();
// A link that is opened in a tab which shows the dashboard does not load it again.
addEventListener("hashchange", () => takeTokenFromAddress() && location.reload());

// Views are kept in the hash, so the server needs to know neither them nor its own prefix.
const router = createHashRouter(routes);

createRoot(document.getElementById("root")!).render(
  <StrictMode>
    <QueryClientProvider client={queryClient}>
      <RouterProvider router={router} />
    </QueryClientProvider>
  </StrictMode>,
);
