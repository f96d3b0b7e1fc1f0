import type { components } from "./schema";

type Schemas = components["schemas"];

export type Change = Schemas["Change"];
export type Condition = Schemas["Condition"];
export type Edge = Schemas["Edge"];
export type Evidence = Schemas["Evidence"];
export type Fit = Schemas["Fit"];
export type Freshness = Schemas["Freshness"];
export type Node = Schemas["Node"];
export type NodeSummary = Schemas["NodeSummary"];
export type Overview = Schemas["Overview"];
export type Point = Schemas["Point"];
export type Policy = Schemas["Policy"];
export type PolicySpec = Schemas["PolicySpec"];
export type Problem = Schemas["Problem"];
export type Rates = Schemas["Rates"];
export type Recommendation = Schemas["Recommendation"];
export type Ref = Schemas["Ref"];
export type Session = Schemas["Session"];
export type Setting = Schemas["Setting"];
export type SettingChange = Schemas["SettingChange"];
export type Share = Schemas["Share"];
export type SizeClass = Schemas["SizeClass"];
export type Tuning = Schemas["Tuning"];
export type Workload = Schemas["Workload"];
export type WorkloadSummary = Schemas["WorkloadSummary"];
