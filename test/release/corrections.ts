// The only results that may differ from the release's. Each is a result that the release got wrong.

export interface Call {
  verb: 'placeService' | 'placeWorkload' | 'placeFile';
  input: any;
  options: any;
}

export interface Correction {
  reason: string;
  appliesTo(call: Call): boolean;
}

export const CORRECTIONS: Correction[] = [
  {
    reason: 'Of two RuntimeClasses with one name in a List, kubectl leaves the last. The release used the first.',
    appliesTo({ verb, input }) {
      const classes = verb === 'placeWorkload' ? input.items?.filter(({ kind }: any) => kind === 'RuntimeClass') : [];
      const names = classes?.map(({ metadata }: any) => metadata.name) ?? [];
      return new Set(names).size < names.length;
    },
  },
];
