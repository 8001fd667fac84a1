// Adapts typedoc's pages to this package. The manual's Markdown files need no front matter, and a function's page shows
// its first example, its options and the fields of its result without a click.
import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { Converter, DefaultTheme, DefaultThemeRenderContext, JSX, ReflectionKind } from 'typedoc';

const h = JSX.createElement;

/** The manual is read in the order of the README's table. */
const README = readFileSync(new URL('../README.md', import.meta.url), 'utf8');
const PAGES = [...README.matchAll(/^\| \[.*?\]\(docs\/(.+?)\)/gm)].map(([, name]) => name);

export function load(app) {
  app.converter.on(Converter.EVENT_CREATE_DOCUMENT, (_, document) => describeDocument(document));
  // The negative priority runs this after typedoc has made the groups.
  app.converter.on(Converter.EVENT_RESOLVE_END, ({ project }) => sortManual(project), -1000);
  app.renderer.defineTheme('image-placement', Theme);
}

function pathOf(document) {
  return document.project.files.getReflectionPath(document);
}

/** Names a page of the manual after its heading. */
function describeDocument(document) {
  document.name = /^# (.+)/.exec(document.content[0]?.text ?? '')?.[1] ?? document.name;
  document.frontmatter.group = 'Manual';
}

function sortManual(project) {
  const rank = (page) => PAGES.indexOf(basename(pathOf(page))) + 1 || PAGES.length + 1;
  project.groups.find(({ title }) => title === 'Manual').children.sort((a, b) => rank(a) - rank(b));
}

class Theme extends DefaultTheme {
  getRenderContext(page) {
    return new RenderContext(this.router, this, page, this.application.options);
  }

  /** Keeps functions and classes in their groups, and moves the interfaces and type aliases into a last folder. */
  buildNavigation(project) {
    const isType = ({ kind }) => kind === ReflectionKind.Interface || kind === ReflectionKind.TypeAlias;
    const groups = super.buildNavigation(project);
    const keeping = (test) =>
      groups
        .map((group) => ({ ...group, children: group.children.filter(test) }))
        .filter(({ children }) => children.length > 0);
    return [...keeping((item) => !isType(item)), { text: 'Types', children: keeping(isType) }];
  }
}

class RenderContext extends DefaultThemeRenderContext {
  constructor(...args) {
    super(...args);
    const { commentSummary, commentTags, typeDeclaration, typeDetailsIfUseful } = this;

    // An example without a title goes straight below the summary. Those with a title are folded at the end.
    this.commentSummary = (owner) => [
      commentSummary(owner),
      tagsOf(owner, '@example').map(({ name, content }) => !name && this.displayParts(content)),
    ];
    this.commentTags = (owner) => [
      commentTags(owner),
      tagsOf(owner, '@defaultValue').map(({ content }) => this.displayParts([DEFAULT_LABEL, ...content])),
      tagsOf(owner, '@example').map(
        ({ name, content }) =>
          name &&
          h('details', { class: 'example' }, h('summary', null, `Example: ${name}`), this.displayParts(content)),
      ),
    ];
    // typedoc would not show the comments of an inline type that is behind `readonly`.
    this.typeDeclaration = (owner, type) => typeDeclaration(owner, type.operator === 'readonly' ? type.target : type);
    this.typeDetailsIfUseful = (owner, type) => {
      const isOptions = owner.isParameter() && owner.name === 'options';
      const isResult = owner.kindOf(ReflectionKind.CallSignature) && owner.parent.kindOf(ReflectionKind.Function);
      const fields = isOptions || isResult ? fieldsOf(type) : [];
      const requiredFirst = fields.toSorted((a, b) => a.flags.isOptional - b.flags.isOptional);
      return fields.length > 0 ? this.fieldList(requiredFirst) : typeDetailsIfUseful(owner, type);
    };
  }

  fieldList(fields) {
    const rows = fields.map((field) => {
      const [method] = field.signatures ?? [];
      const head = method
        ? this.memberSignatureTitle(method)
        : [
            h('span', { class: 'tsd-kind-property' }, field.name),
            field.flags.isOptional ? '?: ' : ': ',
            this.type(field.type),
          ];
      return [h('dt', null, head), h('dd', null, this.commentSummary(method ?? field), this.commentTags(field))];
    });
    return h('dl', { class: 'fields' }, rows);
  }
}

const DEFAULT_LABEL = { kind: 'text', text: '**Default:** ' };

function tagsOf(owner, tag) {
  return owner.comment?.getTags(tag) ?? [];
}

/** The members of an interface, in the order of its source. It looks through `&`, `Promise` and `Pick`. */
function fieldsOf(type) {
  if (type?.type === 'intersection') return type.types.flatMap(fieldsOf);
  if (type?.type === 'array') return fieldsOf(type.elementType);
  if (type?.type !== 'reference') return [];
  const [first, second] = type.typeArguments ?? [];
  if (type.name === 'Promise') return fieldsOf(first);
  if (type.name === 'Pick') return fieldsOf(first).filter(({ name }) => keysOf(second).includes(name));
  if (!type.reflection?.kindOf(ReflectionKind.Interface)) return [];
  return (type.reflection.children ?? []).toSorted((a, b) => a.id - b.id);
}

function keysOf(type) {
  if (type.type === 'union') return type.types.flatMap(keysOf);
  return type.type === 'typeOperator' ? fieldsOf(type.target).map(({ name }) => name) : [type.value];
}
