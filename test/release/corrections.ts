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

export const CORRECTIONS: Correction[] = [];
