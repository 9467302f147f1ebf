@echo off
rem Sets up what the bundle needs, and classifies a folder. GUIDE.txt says more.
setlocal
set "here=%~dp0"
set "python=%here%.venv\Scripts\python.exe"
if exist "%here%.venv\installed" goto ready

set "system=py -3"
%system% -c "import sys; sys.exit(sys.version_info[1] not in range(11, 15))" >nul 2>&1 || set "system=python"
%system% -c "import sys; sys.exit(sys.version_info[1] not in range(11, 15))" >nul 2>&1 || goto lacking
echo Setting up. This needs the internet, and is done once.
%system% -m venv "%here%.venv" || goto finished
"%python%" -m pip install --quiet --disable-pip-version-check -r "%here%requirements.txt" || goto finished
type nul > "%here%.venv\installed"

:ready
if "%~2"=="" goto simple
"%python%" "%here%run.py" %*
exit /b

:simple
set "folder=%~1"
if not defined folder set /p "folder=Folder of images: "
set "folder=%folder:"=%"
for %%F in ("%folder%\.") do set "name=%%~nxF"
"%python%" "%here%run.py" "%folder%\." --out "%here%%name%-answers.csv"
goto finished

:lacking
echo This needs Python 3.11 to 3.14, from python.org.

:finished
pause
