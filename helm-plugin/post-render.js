// Helm links to this folder. Node.js follows the link, and so finds the rest of the package.
process.argv.splice(2, 0, 'post-render');
await import('../dist/cli/main.js');
