import type { Edge, Ref } from "../api/types";

export const fullName = ({ namespace, name }: Ref) => `${namespace}/${name}`;

export const edgeKey = (edge: Edge) => JSON.stringify([fullName(edge.from), fullName(edge.service), edge.path]);

/** What to call an edge's caller that has no name. */
export const unnamedCaller = (edge: Edge) => (edge.path === "gateway" ? "Gateway" : "Another namespace");

/** A local sidecar's default policy has this in place of a namespace. */
export const EVERY_NAMESPACE = "*";
