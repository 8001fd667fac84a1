import { fieldOf, type Fields, isFields, isList, keysOf, sameValue } from '../../util/data.js';
import { align } from './align.js';
import { shadowComment, type Shadowed } from './shadows.js';
import type { Style } from './style.js';
import { resolved, type ScalarNode, type YamlNode } from './tree.js';

/** A value to write. If it replaces a node, it keeps that node's quotes and tags. */
export interface NewEntry {
  /** Absent in a list. */
  key?: string;
  value: unknown;
  origin?: YamlNode | undefined;
  shadows?: Shadowed | undefined;
}

/** What `*name` would give at the place being written, or `undefined` if the node cannot be named there. */
export type AliasValue = (node: YamlNode) => unknown;

type Shape = string | { brackets: '{}' | '[]'; merge?: string; children: NewEntry[] };

// Text is written with no quotes only if these patterns show that no YAML version reads it as another type.
const PLAIN = /^(?:[a-z]|\d[\w.:-]*\/)[\w./@=!<>+:-]*(?: [\w./@=!<>+-]+)*(?<!:)$/i;
const KEYWORD = /^(?:y|n|yes|no|on|off|true|false|null|e[-+]?\d+)$|: /i;

/** Turns values into YAML or JSON text. Lines are separated by LF, and the first one has no indentation. */
export class Renderer {
  constructor(
    private readonly text: string,
    private readonly style: Style,
    private readonly aliasValue: AliasValue,
  ) {}

  /** An entry of an indented mapping or list. */
  blockEntry(draft: NewEntry, indent: string): string {
    const head = draft.key === undefined ? '-' : `${this.#string(draft.key, false)}:`;
    return head + this.blockValue(draft, indent, draft.key === undefined);
  }

  /** All that follows the colon or dash. `compact` starts a collection on the same line. */
  blockValue(draft: NewEntry, indent: string, compact: boolean): string {
    const shape = this.#shape(draft, false);
    const comment = this.#comment(draft, shape);
    if (typeof shape === 'string') return ` ${shape}${comment}`;
    const underKey = draft.key !== undefined && shape.brackets === '[]' ? this.style.listIndent : this.style.indent;
    const inner = indent + (compact ? '  ' : underKey);
    const lines = shape.children.map((child) => this.blockEntry(child, inner));
    if (shape.merge) lines.unshift(shape.merge);
    return (compact && !comment ? ' ' : `${comment}\n${inner}`) + lines.join(`\n${inner}`);
  }

  /** An entry between brackets. Given the indentation of its line, JSON spreads over several. */
  flowEntry(draft: NewEntry, indent: string | undefined): string {
    const head = draft.key === undefined ? '' : `${this.#string(draft.key, true)}:${this.style.space}`;
    return head + this.flowValue(draft, indent);
  }

  /** In YAML, the text has a line end only after a comment. */
  flowValue(draft: NewEntry, indent: string | undefined): string {
    const shape = this.#shape(draft, true);
    const comment = this.#comment(draft, shape).replace(/.$/, '$&\n');
    if (typeof shape === 'string') return shape + comment;
    const inner = this.style.json && indent !== undefined ? indent + this.style.indent : undefined;
    const parts = shape.children.map((child) => this.flowEntry(child, inner));
    if (shape.merge) parts.unshift(shape.merge);
    const pad = shape.brackets === '{}' && !this.style.json ? ' ' : '';
    const body =
      inner === undefined
        ? pad + parts.join(`,${this.style.space}`) + pad
        : `\n${inner}${parts.join(`,\n${inner}`)}\n${indent ?? ''}`;
    return shape.brackets.charAt(0) + body + shape.brackets.charAt(1) + comment;
  }

  /** An alias or a merge still follows its anchor, so it needs no comment. */
  #comment({ shadows }: NewEntry, shape: Shape): string {
    const followsAnchor = typeof shape === 'string' ? shape.startsWith('*') : shape.merge !== undefined;
    return shadows && !followsAnchor && !this.style.json ? ` ${shadowComment(shadows)}` : '';
  }

  #shape({ value, origin }: NewEntry, flow: boolean): Shape {
    const source = origin && resolved(origin);
    const shared = source && this.aliasValue(source);
    const alias = `*${source?.anchor ?? ''}`;
    if (shared !== undefined && sameValue(shared, value)) return alias;

    if (isList(value)) {
      const items = source?.kind === 'list' ? source.entries.map(({ node }) => node) : [];
      const pairs = align(
        items.map((item) => item.value),
        value,
      );
      const children = value.map((item, index) => ({ value: item, origin: items[pairs[index] ?? -1] }));
      return children.length > 0 ? { brackets: '[]', children } : '[]';
    }
    if (!isFields(value)) return this.#scalar(value, source?.kind === 'scalar' ? source : undefined, flow);

    const entries = source?.kind === 'map' ? source.entriesByKey : undefined;
    const children = keysOf(value).map((key) => ({ key, value: value[key], origin: entries?.get(key)?.node }));
    if (!canMerge(shared, value)) return children.length > 0 ? { brackets: '{}', children } : '{}';
    const differing = children
      .map((child) => ({ ...child, shadows: { source: '<<', value: fieldOf(shared, child.key) } }))
      .filter((child) => !sameValue(child.shadows.value, child.value));
    return { brackets: '{}', merge: `<<: ${alias}`, children: differing };
  }

  #scalar(value: unknown, origin: ScalarNode | undefined, flow: boolean): string {
    const written = origin ? this.text.slice(origin.start, origin.end) : '';
    const quoted = /^["']/.test(written);
    const fits = written !== '' && !/^[|>]|\n/.test(written) && (quoted || !flow || !/[,[\]{}:?]/.test(written));
    // An unchanged value keeps its spelling, since Docker reads 0400 as octal and Kubernetes reads `yes` as true.
    if (origin && fits && Object.is(origin.value, value)) {
      return origin.tag === undefined ? written : `${formatTag(origin.tag)} ${written}`;
    }
    return typeof value === 'string' ? this.#string(value, flow, quoted ? written.charAt(0) : '') : String(value);
  }

  #string(value: string, flow: boolean, preferredQuote = ''): string {
    if (this.style.json) return JSON.stringify(value).replace(/[^ -~]/g, escapeCharacter);
    if (!preferredQuote && PLAIN.test(value) && !KEYWORD.test(value) && !(flow && value.includes(':'))) return value;
    const single = preferredQuote ? preferredQuote === "'" : value.includes('"');
    if (single && /^[ -~]*$/.test(value)) return `'${value.replaceAll("'", "''")}'`;
    // Escapes keep control characters and invisible ones out of the file.
    return JSON.stringify(value).replace(/[^ -~]/gu, escapeCharacter);
  }
}

/** A merge key can override fields, but cannot take one away. */
export function canMerge(source: unknown, wanted: Fields): source is Fields {
  return isFields(source) && keysOf(source).every((key) => fieldOf(wanted, key) !== undefined);
}

function escapeCharacter(character: string): string {
  const hex = (character.codePointAt(0) ?? 0).toString(16);
  return hex.length > 4 ? `\\U${hex.padStart(8, '0')}` : `\\u${hex.padStart(4, '0')}`;
}

function formatTag(tag: string): string {
  return tag.startsWith('!') ? tag : tag.replace(/^tag:yaml\.org,2002:(.*)/, '!!$1').replace(/^[^!].*/, '!<$&>');
}
