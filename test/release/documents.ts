import { parseAllDocuments } from 'yaml';

/** The documents of YAML text, or of JSON values that follow each other. */
export function documentsOf(text: string): any[] {
  const separated = text.replace(/^(\{".*\}|\})(\r?\n)(?=\{)/gm, '$1$2---$2');
  return parseAllDocuments(separated, { merge: true }).map((document) => document.toJS());
}
