/** The folder of real-world sample files, which are not ours to commit. Tests that need it are skipped without it. */
export const samples = process.env.IMAGE_PLACEMENT_SAMPLES || undefined;
