import type { Edge, Ref } from "../api/types";
import { edgeKey, fullName, unnamedCaller } from "../lib/refs";

export interface Vertex {
  id: string;
  title: string;
  subtitle: string;
  /** Absent if there is no workload to link to. */
  workload?: Ref;
}

export interface Arrow {
  id: string;
  from: string;
  to: string;
  edge: Edge;
}

/** The map draws this many of a service's workloads. */
const SERVERS_PER_EDGE = 3;

const workloadVertex = (workload: Ref): Vertex => ({
  id: `workload ${fullName(workload)}`,
  title: workload.name,
  subtitle: workload.namespace,
  workload,
});

function callerVertex(edge: Edge): Vertex {
  if (edge.from.name) return workloadVertex(edge.from);
  const title = unnamedCaller(edge);
  return { id: title, title, subtitle: edge.path === "gateway" ? "HTTP and gRPC" : "Not visible to you" };
}

function serverVertices({ servers, service }: Edge): Vertex[] {
  if (servers.length > 0) return servers.slice(0, SERVERS_PER_EDGE).map(workloadVertex);
  return [{ id: `service ${fullName(service)}`, title: service.name, subtitle: `Service in ${service.namespace}` }];
}

/** Orders all by name, so that the map keeps still while rates change. */
export function graphOf(edges: Edge[]): { vertices: Map<string, Vertex>; arrows: Arrow[] } {
  const vertices = new Map<string, Vertex>();
  const arrows = edges.flatMap((edge) => {
    const from = callerVertex(edge);
    return serverVertices(edge).map((to) => {
      vertices.set(from.id, from).set(to.id, to);
      return { id: edgeKey(edge) + to.id, from: from.id, to: to.id, edge };
    });
  });
  return { vertices, arrows: arrows.sort((a, b) => (a.id < b.id ? -1 : 1)) };
}
