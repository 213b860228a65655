// Types that several modules share. shapes.d.ts has those that Python sends.

/** The element that `h("button.gb-primary")` makes. */
type ElementOf<Tag> = Tag extends `${infer Name}.${string}`
  ? ElementOf<Name>
  : Tag extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Tag]
    : never;
type Child = Node | string | false | 0 | null | undefined | Child[];
type Attributes = Record<
  string,
  string | number | boolean | null | undefined | ((event: KeyboardEvent & MouseEvent) => unknown)
>;

/** The whole text of each of some cells or files, by its name. */
type Texts = Record<string, string>;
type Area = { left: number; top: number; right: number; bottom: number };
type Point = { x: number; y: number };

/** What the kernel sends: news of the running job, or the receipt or the answer of a call. */
type KernelMessage = { id: string; update?: string; heard?: true; error?: string; result?: string };

/** The part of anywidget's model that the widget uses. */
interface Model {
  get(name: "opening"): string;
  send(message: object): void;
  /** JupyterLab's has `kernel`. */
  widget_manager?: { kernel?: unknown; get_model?(id: string): Promise<{ views: object }> };
  on(event: "msg:custom" | "comm:close", listener: (message: KernelMessage) => void): void;
  off(event: "msg:custom" | "comm:close", listener: (message: KernelMessage) => void): void;
}

/** Each module's name and text. assets.py defines it above loader.js. */
declare const SOURCES: [string, string][];
