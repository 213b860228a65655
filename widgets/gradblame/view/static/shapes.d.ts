// Written by scripts/js_types.py, from the Python types. Do not edit.
declare namespace py {
  interface Advice {
    text: string;
    steps: Array<RerunStep>;
    restarts: boolean;
  }
  interface Bar {
    state: "none" | "not-finite" | "number" | "zero";
    text: string;
    height: number;
  }
  interface Calls {
    graphs(args: { edit: Record<string, string>; panel: number }): EditGraphs;
    view(args: { choice: GraphChoice; opened: Array<string>; revealed: Array<number> }): View;
    export(args: { choice: GraphChoice; judged: boolean; form: "html" | "svg"; opened: Array<string>; revealed: Array<number> }): string;
    warm_up(args: {  }): null;
    apply(args: { edit: Record<string, string>; limits: Limits }): TriedEdit | null;
    find(args: { limits: Limits }): FixSearch;
    cancel(args: {  }): null;
    recall(args: {  }): Recalled;
    write(args: { edit: Record<string, string> }): null;
    advice(args: { edit: Record<string, string>; notebook: Array<string> | null }): Advice;
  }
  interface Details {
    sections: Array<Section>;
    site?: Site | null;
    lines?: Array<[string, number]>;
  }
  interface EditGraphs {
    before: Page;
    after: Page;
  }
  interface FixSearch {
    fixes: Array<FoundFix>;
    originals: Record<string, string>;
    summary: string;
    problem: string;
    notes: Array<string>;
    needs: "" | "commands" | "effects" | "memory" | "network" | "time" | "whole";
    progress: string;
    tried: number;
    planned: number;
    done: boolean;
  }
  interface FoundFix {
    title: string;
    edit: Record<string, string>;
    trial: TriedEdit | null;
  }
  interface GraphChoice {
    edit: Record<string, string>;
    side: "after" | "before" | "original";
    panel: number;
    after_panel: number;
  }
  interface JobUpdate {
    search?: FixSearch | null;
    running?: string;
    line?: string;
  }
  interface Label {
    role: "blame" | "needed" | "related" | "saved";
    site: Site;
    text: string;
    is_aside?: boolean;
  }
  interface Limits {
    time: number | null;
    memory_mb: number;
    allow_effects: boolean;
    allow_commands: boolean;
    allow_network: boolean;
    whole: boolean;
  }
  interface Moment {
    phase: "backward" | "cut" | "forward" | "step" | "write";
    text: string;
    site?: Site | null;
    active?: Array<string>;
    breaks?: Array<string>;
    frees?: Array<string>;
    reads?: Record<string, string>;
  }
  interface NetworkChart {
    name: string;
    outcome: string;
    summary: string;
    steps: Array<[Bar, Bar]>;
  }
  interface Offer {
    file: string;
    texts: Record<string, string>;
    edits: Array<[string, Record<string, string>]>;
    findable: boolean;
    limits: Limits;
    notice: string;
    remedy: Advice | null;
  }
  interface Opening {
    id: string;
    page: Page;
    offer: Offer | null;
  }
  interface Page {
    panels: Array<Panel>;
    sources: Array<Source>;
    notes: Array<string>;
    parameters: ParameterSheet;
  }
  interface Panel {
    has_finding: boolean;
    badge: string;
    title: string;
    tab: string;
    iteration: number;
    labels: Array<Label>;
    notes: Array<string>;
    error: string;
    names: Array<[string, number]>;
    view: View;
    unfolded: Record<string, View>;
  }
  interface ParameterSheet {
    summary: string;
    rows: Array<SheetRow>;
  }
  interface Picture {
    svg: string;
    size: [number, number];
    areas: Record<string, [number, number, number, number]>;
    labels: Record<string, [number, number, number, number]>;
    focus: Array<Array<string>>;
    folded: Record<string, Array<string>>;
  }
  interface Recalled {
    trials: Array<TriedEdit>;
    search: FixSearch | null;
  }
  interface RerunStep {
    file: string;
    text: string;
    is_gone: boolean;
  }
  interface SavedEdit {
    label: string;
    texts: Record<string, string>;
    card: VerdictCard | null;
    graphs: Array<[number, number]>;
  }
  interface SavedPage {
    pages: Array<Page>;
    originals: Record<string, string>;
    edits: Array<SavedEdit>;
    panel: number;
    side: "after" | "before" | "original";
    file: string;
    torch: string;
  }
  interface Section {
    title: string;
    facts: Array<[string, string]>;
    why?: string;
    broken?: boolean;
  }
  interface SheetRow {
    module: string;
    size: string;
    outcome: string;
    reason: string;
    has_failed: boolean;
    site: Site | null;
    panel: number | null;
    node: number | null;
  }
  interface Site {
    file: string;
    line: number;
    end_line?: number | null;
    column?: number | null;
    end_column?: number | null;
    function?: string;
    inside?: string;
    callers?: Array<Site>;
  }
  interface Source {
    file: string;
    text: string;
  }
  interface Timeline {
    moments: Array<Moment>;
    note: string;
  }
  interface TriedEdit {
    edit: Record<string, string>;
    card: VerdictCard;
    drawable: boolean;
    cells: Record<string, string>;
    replaced: Record<string, string>;
    files: Array<string>;
  }
  interface VerdictCard {
    verdict: "changed" | "failing" | "masked" | "unchecked" | "verified";
    reason: string;
    objection: string;
    recommended: boolean;
    needs: "" | "commands" | "effects" | "memory" | "network" | "time" | "whole";
    error: string;
    notes: Array<string>;
    networks: Array<NetworkChart>;
  }
  interface View {
    whole: Picture;
    story: Picture | null;
    folds: Array<string>;
    legend: Array<[string, string]>;
    timeline: Timeline;
    details: Record<string, Details>;
    spans: Array<[number, string]>;
    opened: Array<string>;
    revealed: Array<number>;
    note: string;
  }
}
